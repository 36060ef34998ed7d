"""From profiles to jobs, and from one profile to the next."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.rig.waiting import wait_until
from tests.slurm.site import WHERE
from tests.wdl.running import events, outputs, start, task

ORDER = "--gpu", "nvidia-l40s", "--gpu", "nvidia-l4", "--or-cpu"


def landing(slurm, *flags):
    return slurm.exec(f"{WHERE} | tee -a ran", *flags).stdout.split()[1]


def test_a_task_falls_from_one_type_to_another_to_the_cpu(lab, slurm):
    # With no wait at all, Slurm still gets its chance to start each job.
    flags = *ORDER, "--max-wait", "0s"
    assert landing(slurm, *flags) == "nvidia-l40s"
    slurm.occupy("l40s")
    assert landing(slurm, *flags) == "nvidia-l4"
    slurm.occupy("l4")
    assert landing(slurm, *flags) == "cpu"
    assert len((lab.work / "ran").read_text().splitlines()) == 3
    slurm.wait_until_clean()


def test_a_task_runs_once_when_all_of_its_jobs_start_together(lab, slurm):
    others = slurm.occupy("l40s") + slurm.occupy("l4")
    run = slurm.start(f"{WHERE} >> ran", *ORDER[:4], "--wait", "3s")
    run.wait_for_stderr("now also accepts nvidia-l4")
    wait_until(lambda: len(slurm.jobs("pending")) == 2)
    run.send_signal(signal.SIGSTOP)  # so that it cannot cancel either
    slurm.cluster.ask("scancel", *others)
    wait_until(lambda: len(slurm.jobs("running")) == 2)
    run.send_signal(signal.SIGCONT)
    run.finish()
    slurm.wait_until_clean()
    assert len((lab.work / "ran").read_text().splitlines()) == 1


def test_the_last_wait_runs_out(slurm):
    slurm.occupy("l40s")
    done = slurm.exec("true", "--gpu", "nvidia-l40s", "--wait", "1s", check=False)
    assert "ALL_PROFILES_INSTANCE_RESERVATION_FAILED" in done.stderr
    assert "queued for gpu:l40s in partition main, for reason" in done.stderr
    slurm.wait_until_clean()


def scatter(lab, shards, command, runtime):
    calls = f"workflow w {{ scatter (i in range({shards})) {{ call job }} }}"
    return lab.write("w.wdl", task(command, runtime) + calls), "--runtime=host"


def test_a_run_does_not_fail_behind_its_own_queue(lab, slurm):
    one_card = 'acceleratorType: "nvidia-l40s"  acceleratorCount: 1'
    # A job keeps its card for a while after its task, as under an epilog.
    slurm.in_each_agent("import atexit, time; atexit.register(time.sleep, 3)")
    run = start(lab, *scatter(lab, 2, "echo ran", one_card), "--max-wait=0s")
    assert outputs(run) == {"job.said": [["ran"]] * 2}


def test_no_more_jobs_are_queued_than_the_cap(lab, slurm):
    slurm.configure("[slurm]\nmax_jobs = 2")
    count = "squeue -ho %j -t pending,running | grep -c taskberth"
    counts = outputs(start(lab, *scatter(lab, 4, f"sleep 1; {count}", "")))["job.said"]
    assert max(int(count) for (count,) in counts) == 2


def test_a_sites_limit_on_jobs_leaves_room_for_a_fallback(lab, slurm):
    """Such limits need accounting, so a wrapper says what sbatch would."""
    slurm.occupy("l40s")
    limited = f"""
        #!/bin/sh
        [ $(squeue -ho %j -t pending,running | grep -c taskberth) -lt 2 ] &&
            exec {slurm.cluster.folder}/bin/sbatch "$@"
        echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1
    """
    path = f"{lab.write('site/sbatch', limited).parent}:{lab.env['PATH']}"
    order = '{"acceleratorType": "nvidia-l40s", "acceleratorCount": 1}, {"cpu": 1}'
    work = scatter(lab, 3, WHERE, f"omicsResourceFallbackOrder: [{order}]")
    said = outputs(start(lab, *work, "--max-wait=0s", env={"PATH": path}))["job.said"]
    assert [line.split()[1] for (line,) in said] == ["cpu"] * 3


def test_the_table_names_partitions_gres_and_options(slurm):
    slurm.configure("""
        [slurm]
        time = "90m"
        options = ["--comment=a b"]
        [slurm.types]
        nvidia-tesla-t4 = { gres = "l40s", partition = "gpu", options = ["--nice=5"] }
    """)
    script = f"{WHERE}; squeue -hj $SLURM_JOB_ID -o '%P %l %k %y'"
    said = slurm.exec(script, "--gpu", "nvidia-l4", "--gpu", "nvidia-tesla-t4")
    assert said.stdout == "n2 nvidia-tesla-t4\ngpu 1:30:00 a b 5\n"
    assert "nvidia-l4: skipped" in said.stderr


def test_what_no_node_has_is_skipped_or_shrunk(lab, slurm):
    done = slurm.exec(WHERE, "--gpu", "nvidia-l4:3", "--gpu", "any:2", "--cpus", "99")
    assert done.stdout == "n1 nvidia-l4\n"
    assert "no node has more than 2 such cards" in done.stderr
    assert [each["cpus"] for each in events(lab, "reserved")] == [8]


def test_a_job_that_slurm_refuses_gives_way_at_once(slurm):
    slurm.configure('[slurm.types]\nnvidia-l4 = { gres = "l4", options = ["--constraint=none"] }')
    done = slurm.exec(WHERE, "--gpu", "nvidia-l4", "--or-cpu")
    assert done.stdout.endswith(" cpu\n")
    assert "Invalid feature specification" in done.stderr


def test_a_job_that_can_never_start_fails_the_task(slurm):
    slurm.cluster.ask("scontrol", "update", "partition=gpu", "minnodes=2")
    slurm.configure('[slurm]\npartition = "gpu"')
    try:
        assert "PartitionNodeLimit" in slurm.exec("true", check=False).stderr
    finally:
        slurm.cluster.ask("scontrol", "update", "partition=gpu", "minnodes=0")


def test_a_job_that_one_of_its_partitions_can_take_waits_for_that(slurm):
    slurm.configure("""
        [slurm]
        time = "3h"
        types.nvidia-l4 = { gres = "l4", partition = "main,gpu" }
    """)
    slurm.cluster.ask("scontrol", "update", "partition=main", "state=down")
    try:
        done = slurm.exec("true", "--gpu", "nvidia-l4", "--wait", "0s", check=False)
    finally:
        slurm.cluster.ask("scontrol", "update", "partition=main", "state=up")
    assert "queued for gpu:l4 in partition main,gpu, for reason PartitionTimeLimit" in done.stderr


def test_gpus_and_check_describe_the_cluster(lab, slurm):
    types = json.loads(lab.run("taskberth", "gpus", "--json").stdout)["types"]
    assert [(each["serves"], each["gres"], each["most_per_node"]) for each in types] == [
        ("nvidia-l4", "gpu:l4", 2),
        ("nvidia-l40s", "gpu:l40s", 1),
    ]
    workflow = scatter(lab, 1, "true", 'acceleratorType: "nvidia-l4"  acceleratorCount: 2')[0]
    assert "gpu:l4 in partition main;" in lab.run("taskberth", "check", workflow).stdout
    assert slurm.asked("sbatch") == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('[slurm]\npartition = "gpus"', "no partition gpus (did you mean gpu?)"),
        ('[slurm.types.nvidia-l4]\ngres = "l5"', "no node of partition main has gpu:l5"),
        ('[slurm.types.nvidia-l4]\ngres = "gpu:l4:1"', "give no count"),
        ('[slurm]\naccount = "lab"', 'options = ["--account=lab"]'),
        ('[slurm]\noptions = ["--mem=1G"]', "taskberth sets --mem=1G itself"),
        ('[slurm]\noptions = ["--colour=red"]', "unrecognized option"),
        ('[slurm]\nfolder = "/proc/none"', "Set folder under [slurm]"),
    ],
)
def test_wrong_settings_are_named(slurm, settings, message):
    slurm.configure(settings)
    done = slurm.exec("true", "--gpu", "nvidia-l4", check=False)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_without_slurm(lab):
    only_ours = Path(sys.executable).parent
    command = "taskberth", "exec", "--scheduler=slurm", "true"
    assert "cannot run sinfo" in lab.run(*command, env={"PATH": only_ours}, check=False).stderr
