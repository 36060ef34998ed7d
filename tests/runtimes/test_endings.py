"""However a task ends, nothing of it lives on, and the cause is told truly."""

import signal

import pytest

from tests.rig.waiting import wait_until
from tests.runtimes.tasks import (
    ONE_GPU,
    PAUSE,
    TIMED,
    card_is_free,
    containers_of_run,
    failure,
    let_go,
    outputs,
    paused,
    sleepers,
    start,
    task,
)

LIMITED = 'memory: "1 GiB"'


def strays(seconds):
    """In the shell's group, in a group of its own, in a session of its own, and unmarked."""
    starts = ("", "timeout 1000", "setsid", "env -i")
    return "".join(f"{start} sleep {seconds} &\n" for start in starts)


@pytest.fixture
def card(lab, runtime, gpus):
    if runtime == "docker":
        lab.docker.require_gpus()
    gpus.install("L4")


def test_background_processes_end_with_the_shell(lab, runtime, long_sleep):
    run = start(lab, task(strays(long_sleep) + PAUSE))
    folders = paused(lab, run)
    wait_until(lambda: len(sleepers(long_sleep)) == 4)
    let_go(*folders)
    outputs(run)
    assert sleepers(long_sleep) == []


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_task_that_ignores_it(lab, runtime, number, long_sleep):
    lab.env |= {"TASKBERTH_STOP_GRACE": "0.3s", "TASKBERTH_CACHE_BEHAVIOR": "always"}
    source = task(f"trap '' INT TERM; sleep {long_sleep} & {PAUSE}", f"{ONE_GPU} {LIMITED}")
    run = start(lab, source, "--cache", "./cache", "--environment", "main.wdl")
    paused(lab, run)
    left = containers_of_run(lab.docker, *lab.containers()) if runtime == "docker" else list
    run.send_signal(number)
    assert "out of memory" not in failure(run)
    assert left() == sleepers(long_sleep) == []
    assert card_is_free(lab)
    assert not [path for path in (lab.work / "cache").glob("*/**/*") if path.is_file()]


def test_a_task_that_exits_0_when_stopped_has_not_succeeded(lab, runtime):
    source = task(f"trap 'exit 0' TERM; {PAUSE}", f"{TIMED} {LIMITED}")
    said = failure(start(lab, source))
    assert "time limit" in said
    assert "out of memory" not in said


def test_running_out_of_memory_is_reported_with_the_limit(lab, runtime):
    hog = "dd if=/dev/zero bs=1300M count=1 | (head -c 1 >/dev/null; sleep 1000) & wait -n"
    if runtime == "docker":
        hog = "dd if=/dev/zero of=/dev/null bs=1300M count=1"
    assert "out of memory at its limit of 1 GiB" in failure(start(lab, task(hog, LIMITED)))


def test_host_tasks_die_with_their_run(lab, gpus, long_sleep):
    gpus.install("L4")
    run = start(lab, task(strays(long_sleep) + PAUSE, ONE_GPU), "--runtime", "host")
    paused(lab, run)
    wait_until(lambda: len(sleepers(long_sleep)) == 4)
    run.send_signal(signal.SIGKILL)
    look = f"! grep -lax 'sleep.{long_sleep}.' /proc/[0-9]*/cmdline"
    assert lab.run("taskberth", "exec", "--gpu", "any", "--", "sh", "-c", look).stdout == ""
    assert sleepers(long_sleep) == []


def test_the_next_run_stops_an_orphan_and_spares_a_live_run(lab, docker, gpus, long_sleep):
    docker.require_gpus()
    gpus.install("L4")
    lab.env["TASKBERTH_MAX_CPUS"] = "4"
    live = start(lab, task(PAUSE), folder="live")
    folders = paused(lab, live)
    killed = start(lab, task(f"sleep {long_sleep}", ONE_GPU))
    wait_until(lambda: sleepers(long_sleep), timeout=90)
    killed.send_signal(signal.SIGKILL)
    look = f"! grep -lax 'sleep.{long_sleep}.' /proc/[0-9]*/cmdline"
    assert lab.run("taskberth", "exec", "--gpu", "any", "--", "sh", "-c", look).stdout == ""
    let_go(*folders)
    assert outputs(live) == {"out": ""}
