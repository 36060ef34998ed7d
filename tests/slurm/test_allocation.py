"""A run with the local ledger, inside a job."""

import json

from tests.rig.slurm import SAMPLED_NODE


def in_a_job(lab, slurm, script, *flags):
    """What the script prints."""
    lab.env |= {"TASKBERTH_SCHEDULER": "local", "TASKBERTH_MAX_CPUS": "64"}
    job = lab.write("job.sh", f"#!/bin/sh\n{script}\ntouch done")
    lab.run("sbatch", "--output=out", "--error=err", *flags, job)
    lab.run("sh", "-c", "until [ -e done ]; do sleep 0.1; done")
    return (lab.work / "out").read_text()


def test_it_keeps_to_the_jobs_card_cores_and_memory(lab, slurm):
    show = "echo $CUDA_VISIBLE_DEVICES $TASKBERTH_TASK_CPUS $TASKBERTH_TASK_MEMORY_MIB"
    script = f"taskberth exec --gpu any --cpus 6 --memory 8GiB -- sh -c '{show}'"
    said = in_a_job(lab, slurm, script, "--gres=gpu:l40s:1", "-c3", "--mem-per-cpu=1G")
    memory = "2048" if slurm.cluster.has_cgroups else "3072"  # a cgroup holds the run itself too
    assert said.split() == [slurm.cluster.gpus["n2"].cards[1].uuid, "3", memory]


def test_a_job_with_no_card_uses_none_of_the_nodes(lab, slurm):
    said = in_a_job(lab, slurm, "taskberth gpus --json", "--nodelist=n1", "--mem=1G")
    assert json.loads(said)["cards"] == []


def test_the_runs_of_one_job_share_it(lab, slurm):
    script = """
        taskberth exec --memory 2GiB -- sh -c 'touch held; until [ -e go ]; do sleep 0.1; done' &
        until [ -e held ]; do sleep 0.1; done
        taskberth exec --memory 2GiB -- echo second 2> said &
        until grep -q 'waits for memory' said || grep -q second out; do sleep 0.1; done
        echo first; touch go; wait
    """
    flags = "-c3", "--mem-per-cpu=1G", f"--nodelist={SAMPLED_NODE}"
    assert in_a_job(lab, slurm, script, *flags) == "first\nsecond\n"
