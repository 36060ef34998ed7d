"""However a task ends, nothing of it lives on, and the cause is told truly."""

import signal

from tests.rig.waiting import wait_until
from tests.runtimes.runtimes import on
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
from tests.wdl.running import events

LIMITED = 'memory: "1 GiB"'


def strays(seconds):
    """In the shell's group, in a group of its own, in a session of its own, and unmarked."""
    starts = ("", "timeout 1000", "setsid", "env -i")
    return "".join(f"{start} sleep {seconds} &\n" for start in starts)


def nothing_sleeps(lab, seconds):
    """As the next holder of the card finds."""
    look = f"! grep -lax 'sleep.{seconds}.' /proc/[0-9]*/cmdline"
    return lab.run("taskberth", "exec", "--gpu", "any", "--", "sh", "-c", look).stdout == ""


def test_background_processes_end_with_the_shell(lab, runtime, long_sleep):
    run = start(lab, task(strays(long_sleep) + PAUSE))
    folders = paused(lab, run)
    wait_until(lambda: len(sleepers(long_sleep)) == 4)
    let_go(*folders)
    outputs(run)
    assert sleepers(long_sleep) == []


def test_a_signal_ends_a_task_that_ignores_it(lab, runtime, long_sleep):
    runtime.install_cards("L4")
    lab.env |= {"TASKBERTH_STOP_GRACE": "0.3s", "TASKBERTH_CACHE_BEHAVIOR": "always"}
    source = task(f"trap '' INT TERM; sleep {long_sleep} & {PAUSE}", f"{ONE_GPU} {LIMITED}")
    run = start(lab, source, "--cache", "./cache", "--environment", "main.wdl")
    paused(lab, run)
    left = containers_of_run(lab.docker, *lab.containers()) if lab.docker else runtime.containers
    run.send_signal(signal.SIGINT, group=True)
    assert "out of memory" not in failure(run)
    assert left() == sleepers(long_sleep) == []
    assert card_is_free(lab)
    assert not [path for path in (lab.work / "cache").glob("*/**/*") if path.is_file()]


def test_a_cancelled_task_and_its_programs_get_one_sigterm_and_time_to_act(lab, runtime):
    inner = f"trap 'echo inner >> told; exit' TERM; {PAUSE}"
    outer = "trap 'echo outer >> told' TERM"
    # Programs of the image must still be there to run.
    run = start(lab, task(f'{outer}; sh -c "{inner}"; sleep 0.3; sort told > sorted'))
    [folder] = paused(lab, run)
    run.send_signal(signal.SIGTERM)
    failure(run)
    assert (folder / "sorted").read_text() == "inner\nouter\n"


def test_a_task_that_exits_0_when_stopped_has_not_succeeded(lab, runtime):
    source = task(f"trap 'exit 0' TERM; {PAUSE}", f"{TIMED} {LIMITED}")
    said = failure(start(lab, source))
    assert "time limit" in said
    assert "out of memory" not in said


@on("host", "docker", "podman", "apptainer")
def test_running_out_of_memory_is_reported_with_the_limit(lab, runtime):
    hog = "dd if=/dev/zero bs=1300M count=1 | (head -c 1 >/dev/null; sleep 1000) & wait -n"
    if runtime.kind in ("docker", "podman"):
        hog = "dd if=/dev/zero of=/dev/null bs=1300M count=1"
    assert "out of memory at its limit of 1 GiB" in failure(start(lab, task(hog, LIMITED)))


@on("apptainer")
def test_the_kernels_count_covers_what_no_sample_saw(lab, runtime):
    outputs(start(lab, task("dd if=/dev/zero of=/dev/null bs=100M count=1")))
    [finished] = events(lab, "finished")
    assert finished["usage"]["spike_memory_bytes"] > 100 << 20


@on("rootless podman", "rootless docker")
def test_a_limit_that_cannot_be_enforced_is_told(lab, runtime):
    """The sandbox has no systemd to delegate a cgroup."""
    assert "cannot enforce memory limits" in start(lab, task("true", LIMITED)).finish().stderr


@on("host", "apptainer")
def test_tasks_with_no_engine_die_with_their_run(lab, runtime, long_sleep):
    runtime.install_cards("L4")
    run = start(lab, task(strays(long_sleep) + PAUSE, ONE_GPU))
    paused(lab, run)
    wait_until(lambda: len(sleepers(long_sleep)) == 4)
    run.send_signal(signal.SIGKILL)
    assert nothing_sleeps(lab, long_sleep)
    assert sleepers(long_sleep) == []


@on("docker", "podman", "rootless podman")
def test_the_next_run_stops_an_orphan_and_spares_a_live_run(lab, runtime, long_sleep):
    runtime.install_cards("L4")
    lab.env["TASKBERTH_MAX_CPUS"] = "4"
    live = start(lab, task(PAUSE), folder="live")
    folders = paused(lab, live)
    killed = start(lab, task(f"sleep {long_sleep}", ONE_GPU))
    wait_until(lambda: sleepers(long_sleep), timeout=90)
    killed.send_signal(signal.SIGKILL)
    assert nothing_sleeps(lab, long_sleep)
    let_go(*folders)
    assert outputs(live) == {"out": ""}
    wait_until(lambda: runtime.containers() == [])
