"""A task's profiles in order, on a real Docker daemon."""

import json
import signal

import pytest

from tests.rig.gpus import VERSION_MISMATCH
from tests.wdl.running import by_either_command, events, hold, outputs, start, task

SAY_WHERE = """
    [ "$AWS_HEALTHOMICS_RESOURCE_TYPE" = cpu ] && echo cpu-branch || echo gpu-branch
    echo "$AWS_HEALTHOMICS_RESOURCE_TYPE"
    echo "$NVIDIA_VISIBLE_DEVICES"
    echo "$TASKBERTH_TASK_CPUS $TASKBERTH_TASK_MEMORY_MIB [$TASKBERTH_TASK_GPU_NAMES]"
"""
L40S_L4_CPU = """omicsResourceFallbackOrder: [
    {"acceleratorType": "nvidia-l40s", "acceleratorCount": 1, "omicsResourceWaitTimeoutInMin": 45},
    {"acceleratorType": "nvidia-l4", "acceleratorCount": 1},
    {"cpu": 32, "memory": "128 GiB"}
]"""
SHORT_WAIT = {"TASKBERTH_MAX_WAIT": "1.5s"}


@pytest.fixture
def workstation(lab, docker):
    docker.require_gpus()
    lab.env.update(TASKBERTH_MAX_CPUS="64", TASKBERTH_MAX_MEMORY="256GiB")
    lab.write("job.wdl", task(SAY_WHERE, L40S_L4_CPU))
    return lab


@by_either_command
def test_gets_the_first_profile_when_it_is_free(workstation, gpus, program):
    _, l40s = gpus.install("L4", "L40S")
    said = outputs(start(workstation, "job.wdl", program=program))["said"]
    assert said == ["gpu-branch", "nvidia-l40s", l40s.uuid, "4 32768 [NVIDIA L40S]"]


@by_either_command
def test_gets_the_second_after_waiting_out_the_first(workstation, gpus, program):
    l4, _ = gpus.install("L4", "L40S")
    hold(workstation, "nvidia-l40s")
    run = start(workstation, "job.wdl", program=program, env=SHORT_WAIT)
    assert outputs(run)["said"] == ["gpu-branch", "nvidia-l4", l4.uuid, "4 16384 [NVIDIA L4]"]
    assert "no nvidia-l40s after 1.5s (GPU 1 (NVIDIA L40S) is held by sh of" in run.finish().stderr


@by_either_command
def test_gets_the_cpu_after_waiting_out_both(workstation, gpus, program):
    gpus.install("L4", "L40S")
    hold(workstation, "nvidia-l40s")
    hold(workstation, "nvidia-l4")
    said = outputs(start(workstation, "job.wdl", program=program, env=SHORT_WAIT))["said"]
    assert said == ["cpu-branch", "cpu", "void", "32 131072 []"]
    steps = [(e["profile"], e["next_profile"]) for e in events(workstation, "advanced")]
    assert steps == [("nvidia-l40s", "nvidia-l4"), ("nvidia-l4", "cpu")]


@by_either_command
def test_gets_the_cpu_at_once_with_no_gpu_and_shrinks_to_fit(workstation, program):
    small = {"TASKBERTH_MAX_CPUS": "3", "TASKBERTH_MAX_MEMORY": "5GiB"}
    run = start(workstation, "job.wdl", program=program, env=small)
    assert outputs(run)["said"] == ["cpu-branch", "cpu", "void", "3 5120 []"]
    log = run.finish().stderr
    assert "nvidia-l40s: skipped, as this machine has no GPU" in log
    assert "shrinks from 32 cores, 128 GiB to 3 cores, 5 GiB" in log
    assert "ignored runtime settings" not in log
    assert not events(workstation, "advanced")


def test_takes_the_first_profile_as_soon_as_it_is_freed(workstation, gpus):
    _, l40s = gpus.install("L4", "L40S")
    holder = hold(workstation, "nvidia-l40s")
    run = start(workstation, "job.wdl")
    run.wait_for_stderr("job: waits for nvidia-l40s, 4")  # 45m, or a little less
    holder.send_signal(signal.SIGTERM)
    assert outputs(run)["said"][1:3] == ["nvidia-l40s", l40s.uuid]


def test_a_larger_card_stands_in_and_the_log_says_so(workstation, gpus):
    (h100,) = gpus.install("H100")
    run = start(workstation, "job.wdl")
    assert outputs(run)["said"][1:3] == ["nvidia-l40s", h100.uuid]
    assert "NVIDIA H100 80GB HBM3 stands in for nvidia-l40s" in run.finish().stderr


def test_a_broken_driver_fails_the_run_rather_than_falling_back(workstation, gpus):
    gpus.install("L40S")
    gpus.fail(VERSION_MISMATCH)
    result = start(workstation, "job.wdl").finish(check=False)
    assert result.returncode == 2
    assert "the NVIDIA driver does not answer" in result.stderr
    assert not events(workstation, "reserved")


@by_either_command
def test_running_out_of_profiles_fails_and_is_not_retried(lab, gpus, program):
    gpus.install("L4")
    order = """maxRetries: 3
        omicsResourceFallbackOrder: [
            {"acceleratorType": "nvidia-l40s", "acceleratorCount": 1},
            {"acceleratorType": "nvidia-l4", "acceleratorCount": 1, "memory": "1 GiB"}]"""
    lab.write("job.wdl", task("true", order))
    hold(lab, "nvidia-l4")
    env = {"TASKBERTH_MAX_WAIT": "0.3s", "TASKBERTH_RUNTIME": "host"}
    result = start(lab, "job.wdl", program=program, env=env).finish(check=False)
    assert result.returncode == 2
    assert "ALL_PROFILES_INSTANCE_RESERVATION_FAILED" in result.stderr
    cause = json.loads((lab.work / "_LAST/error.json").read_text())["cause"]
    assert cause["reason"] == "ALL_PROFILES_INSTANCE_RESERVATION_FAILED"
    skipped, waited = cause["profiles"]
    assert skipped.startswith("nvidia-l40s: skipped")
    assert waited.startswith("nvidia-l4: waited")
    assert "held by sh of" in waited
    assert "retried" not in (lab.work / "_LAST/task.log").read_text()


@pytest.mark.parametrize(
    ("version", "runtime", "expected"),
    [
        ("1.0", 'acceleratorType: "nvidia-l4" acceleratorCount: 1', "nvidia-l4 1 1 1024"),
        ("1.0", 'acceleratorType: "nvidia-t4-a10g-l4" acceleratorCount: 1', "nvidia-l4 1 1 1024"),
        ("1.0", 'gpuType: "" gpuCount: 2 cpu: "3" memory: "2  GB"', "nvidia-h100 2 3 1908"),
        ("1.1", "gpu: true", "nvidia-h100 1 1 1024"),
        ("1.1", 'gpu: false cpu: 1.5 memory: "1 MiB"', "cpu 0 2 1024"),
        ("1.2", "gpu: true memory: 3221225472", "nvidia-h100 1 1 3072"),
        ("development", "", "cpu 0 1 1024"),
    ],
)
def test_plain_requests(lab, gpus, version, runtime, expected):
    gpus.install("H100", "H100", "L4")
    lab.env.update(TASKBERTH_MAX_CPUS="8", TASKBERTH_MAX_MEMORY="16GiB")
    say = """
        cards=$(echo "$CUDA_VISIBLE_DEVICES" | tr , ' ' | wc -w)
        echo $AWS_HEALTHOMICS_RESOURCE_TYPE $cards $TASKBERTH_TASK_CPUS $TASKBERTH_TASK_MEMORY_MIB
    """
    lab.write("job.wdl", task(say, runtime, version=version))
    assert outputs(start(lab, "job.wdl", "--runtime", "host"))["said"] == [expected]


def test_wdl_1_2_sees_the_profile_it_got(lab, gpus):
    gpus.install("L4")
    lab.env.update(TASKBERTH_MAX_CPUS="64", TASKBERTH_MAX_MEMORY="256GiB")
    say = "echo ~{task.cpu} ~{task.memory} ~{task.gpu[0]}"
    lab.write("job.wdl", task(say, L40S_L4_CPU, version="1.2"))
    said = outputs(start(lab, "job.wdl", "--runtime", "host"))["said"]
    assert said == [f"4.000000 {16 << 30} NVIDIA L4"]
