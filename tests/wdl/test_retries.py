import json

import pytest

from tests.rig.missing import require_root
from tests.rig.waiting import wait_until
from tests.wdl.running import by_either_command, events, hold, outputs, start, task

# `dd` allocates its whole block, and fills it.
USE_1200_MIB = "dd if=/dev/zero of=/dev/null bs=1200M count=1 && echo $TASKBERTH_TASK_MEMORY_MIB"
L4_THEN_CPU = """omicsResourceFallbackOrder: [
    {"acceleratorType": "nvidia-l4", "acceleratorCount": 1, "memory": "1 GiB"}, {"cpu": 1}]"""


def attempts(lab):
    return [(e["attempt"], e["resource_type"], e["memory_mib"]) for e in events(lab, "reserved")]


@by_either_command
def test_out_of_memory_doubles_the_memory_on_the_same_profile(lab, gpus, docker, program):
    docker.require_gpus()
    gpus.install("L4")
    lab.write("job.wdl", task(USE_1200_MIB, f"maxRetries: 2 {L4_THEN_CPU}"))
    run = start(lab, "job.wdl", program=program)
    assert outputs(run)["said"] == ["2048"]
    assert attempts(lab) == [(1, "nvidia-l4", 1024), (2, "nvidia-l4", 2048)]
    assert "out of memory at its limit of 1 GiB" in run.finish().stderr


def test_memory_doubles_only_up_to_the_machine(lab, docker):
    lab.write("job.wdl", task(USE_1200_MIB, 'maxRetries: 1 memory: "1 GiB"'))
    result = start(lab, "job.wdl", env={"TASKBERTH_MAX_MEMORY": "1100MiB"}).finish(check=False)
    assert result.returncode == 137
    assert "out of memory at its limit of 1.1 GiB. Raise its memory" in result.stderr
    assert attempts(lab) == [(1, "cpu", 1024), (2, "cpu", 1100)]


def test_a_task_that_declares_no_memory_is_not_limited(lab, docker):
    lab.write("job.wdl", task(USE_1200_MIB))
    assert outputs(start(lab, "job.wdl"))["said"] == ["1024"]


@pytest.mark.parametrize("runtime", ["host", "docker"])
def test_any_failure_is_retried_in_a_clean_folder_with_its_inputs(lab, docker, runtime):
    source = task(
        "test ! -e left && touch left && cat ~{given} && test ~{task.attempt} = 2",
        "maxRetries: 2",
        version="1.2",
    ).replace("command <<<", "input { File given }\ncommand <<<")
    lab.write("job.wdl", source)
    lab.write("given.txt", "text")
    run = start(lab, "job.wdl", "given=given.txt", "--runtime", runtime, "-d", "with space")
    assert outputs(run)["said"] == ["text"]
    assert attempts(lab) == [(1, "cpu", 1024), (2, "cpu", 1024), (3, "cpu", 1024)]


def test_a_retry_keeps_its_profile_and_fails_when_its_fresh_wait_runs_out(lab, gpus):
    gpus.install("L4")
    wait_then_fail = (
        f"echo >{lab.work}/began; until [ -e {lab.work}/go ]; do sleep 0.05; done; false"
    )
    lab.write("job.wdl", task(wait_then_fail, f"maxRetries: 5 {L4_THEN_CPU}"))
    run = start(lab, "job.wdl", "--runtime", "host", "--max-wait", "0.3s")
    wait_until((lab.work / "began").exists)
    rival = lab.start("taskberth", "exec", "--gpu", "any", "--priority", "1", "--", "sleep", "600")
    rival.wait_for_stderr("waits for any GPU")
    lab.write("go", "")
    result = run.finish(check=False)
    assert "ALL_PROFILES_INSTANCE_RESERVATION_FAILED" in result.stderr
    assert [e["attempt"] for e in events(lab, "reserved") if e["task"] == "job"] == [1]


@pytest.mark.parametrize(("runtime", "tries"), [("", 3), ("preemptible: 0", 1)])
def test_interruptions_are_retried_as_preemptible_says(lab, docker, runtime, tries):
    lab.write("job.wdl", task("touch began; sleep 600", runtime))
    run = start(lab, "job.wdl", "-d", "run/.")
    for folder in ("work", "work2", "work3")[:tries]:
        wait_until((lab.work / "run" / folder / "began").exists)
        docker.remove_containers(lab.containers())
    result = run.finish(check=False)
    assert "was interrupted: its container was removed" in result.stderr
    assert len(attempts(lab)) == tries


def test_accepted_return_codes_are_no_failure(lab):
    lab.write("job.wdl", task("echo fine; exit 3", "returnCodes: [3] maxRetries: 1"))
    assert outputs(start(lab, "job.wdl", "--runtime", "host"))["said"] == ["fine"]
    assert len(attempts(lab)) == 1


def test_a_time_limit_stops_the_task_for_good(lab, gpus):
    """A minute is the least that HealthOmics allows, so this test takes one."""
    gpus.install("L4")
    runtime = 'omicsTimeout: "1m30s" maxRetries: 2 gpu: true memory: "1 GiB"'
    lab.write("job.wdl", task("trap 'exit 0' TERM; sleep 600 & wait", runtime))
    result = start(lab, "job.wdl", "--runtime", "host").finish(check=False, timeout=150)
    assert result.returncode == 2
    cause = json.loads((lab.work / "_LAST/error.json").read_text())["cause"]
    assert "stopped at its time limit of 1m" in cause["message"]
    assert [event["outcome"] for event in events(lab, "finished")] == ["TimedOut"]
    hold(lab, "nvidia-l4")


def test_a_full_disk_is_named_as_the_cause(lab, gpus):
    require_root("mount a small disk")
    gpus.install("L4")
    lab.write("job.wdl", task("cat /dev/zero >big", "gpu: true"))
    mount = "mkdir disk && mount -t tmpfs -o size=4m tmpfs disk"
    command = f"{mount} && taskberth run job.wdl --runtime host -d disk"
    result = lab.run("unshare", "--mount", "sh", "-c", command, check=False)
    assert result.returncode
    assert "is full" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(lab.ledger_dir.iterdir())
