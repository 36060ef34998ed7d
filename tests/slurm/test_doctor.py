"""What doctor says of a cluster."""

from tests.cli.test_doctor import HOST, diagnose


def test_it_checks_the_cluster_in_place_of_this_machine(lab, slurm):
    slurm.configure("""
        [slurm]
        folder = "/dev/shm/taskberth"
        [slurm.types]
        nvidia-l4 = { gres = "l4", partition = "gpu" }
        nvidia-l40s = { gres = "l40s", options = ["--constraint=none"] }
    """)
    found = diagnose(lab, *HOST, "--scheduler=slurm", env={"TASKBERTH_SCHEDULER": None})
    assert list(found) == ["slurm", "folder", "engine", "cache", "state"]
    cpu, l4, l40s, _ = found["slurm"].splitlines()
    assert cpu == "ok: cpu is cores in partition main"
    assert l4 == "ok: nvidia-l4 is gpu:l4 in partition gpu"
    assert l40s.startswith("failed: nvidia-l40s is")
    assert "Invalid feature specification" in l40s
    assert "warning: /dev/shm/taskberth is on this machine's own tmpfs" in found["folder"]
    assert slurm.jobs() == []


def test_a_wrong_partition_and_folder_are_named(lab, slurm):
    slurm.configure('[slurm]\npartition = "gpus"\nfolder = "/dev/null/jobs"')
    found = diagnose(lab, *HOST)
    assert found["slurm"].startswith("failed: Slurm has no partition gpus")
    assert found["folder"].startswith("failed: cannot write in /dev/null/jobs")
