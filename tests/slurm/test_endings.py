"""Jobs that end before their tasks do, and runs that end before their jobs."""

import contextlib
import os
import signal
import time

import psutil
import pytest

from tests.rig.missing import missing
from tests.rig.slurm import SAMPLED_NODE
from tests.rig.waiting import wait_until
from tests.runtimes.tasks import PAUSE, let_go, paused
from tests.wdl.running import events, outputs, start, task


def slow_at_first(lab, slurm, runtime=""):
    """Returns the run and its job once the first attempt runs. That exits 0 if it is stopped."""
    mark = lab.work / "began"
    command = (
        f"[ -e {mark} ] && echo again && exit; trap 'exit 0' TERM; touch {mark}; sleep 600 & wait"
    )
    run = start(lab, lab.write("t.wdl", task(command, runtime)), "--runtime=host")
    wait_until(mark.exists)
    (job,) = slurm.jobs("running")
    return run, job


def node_of(slurm, job):
    return slurm.cluster.ask("squeue", "-hj", job, "-o", "%N")


def endings(lab):
    return [each["description"] for each in events(lab, "finished")]


def test_a_preempted_task_runs_again(lab, slurm):
    run, job = slow_at_first(lab, slurm)
    node = node_of(slurm, job)
    slurm.cluster.occupy("--partition=urgent", f"--nodelist={node}", "--cpus-per-task=8")
    assert outputs(run) == {"said": ["again"]}
    assert endings(lab)[0] == f"was interrupted: Slurm job {job} on {node} was preempted"


def test_a_task_whose_node_fails_runs_again(lab, slurm):
    run, job = slow_at_first(lab, slurm)
    down = f"nodename={node_of(slurm, job)}", "state=down", "reason=test"
    slurm.cluster.ask("scontrol", "update", *down)
    assert outputs(run) == {"said": ["again"]}
    assert endings(lab)[0].endswith("lost its node")


def test_a_task_whose_job_is_cancelled_fails(lab, slurm):
    run, job = slow_at_first(lab, slurm)
    slurm.cluster.ask("scancel", job)
    assert f"somebody cancelled Slurm job {job}" in run.finish(check=False).stderr


def test_slurms_time_limit_fails_the_task(lab, slurm):
    slurm.configure('[slurm]\ntime = "10m"')
    run, job = slow_at_first(lab, slurm)
    slurm.cluster.ask("scontrol", "update", f"jobid={job}", "endtime=now+2")
    done = run.finish(check=False)
    assert [each["outcome"] for each in events(lab, "finished")] == ["TimedOut"]
    assert done.returncode
    assert "set time under [slurm]" in done.stderr


@pytest.mark.parametrize("node", ["n1", SAMPLED_NODE])
def test_a_task_out_of_memory_gets_a_larger_job(lab, slurm, node):
    """It declares no memory, so that only Slurm limits it."""
    if node != SAMPLED_NODE and not slurm.cluster.has_cgroups:
        missing("Slurm tells of OUT_OF_MEMORY only with a memory cgroup, here of version 1")
    slurm.configure(f'[slurm]\noptions = ["--nodelist={node}"]')
    hog = "dd if=/dev/zero bs=1100M count=1 | (head -c 1 | wc -c | grep -q 1 && sleep 600)"
    command = f"if [ $SLURM_MEM_PER_NODE = 1024 ]; then {hog}; else echo $SLURM_MEM_PER_NODE; fi"
    file = lab.write("t.wdl", task(command, "maxRetries: 1"))
    assert outputs(start(lab, file, "--runtime=host")) == {"said": ["2048"]}
    assert [each["outcome"] for each in events(lab, "finished")] == ["OutOfMemory", "Exited"]


def test_the_next_job_removes_a_killed_agents_container_and_no_other(lab, docker, slurm):
    source = task(PAUSE) + "workflow w { scatter (i in range(2)) { call job } }"
    run = start(lab, lab.write("w.wdl", source))
    paused(lab, run, 2)
    before, job = set(lab.containers()), slurm.jobs("running")[0]
    for process in psutil.process_iter(["cmdline", "environ"]):
        is_agent = f"taskberth.slurm.agent {lab.root}/" in " ".join(process.info["cmdline"] or ())
        if is_agent and process.info["environ"]["SLURM_JOB_ID"] == job:
            process.kill()
    folders = paused(lab, run, 3)
    assert len(before & set(lab.containers())) == 1
    let_go(*folders)
    run.finish()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_leaves_no_job(lab, slurm, number):
    one_card = 'acceleratorType: "nvidia-l40s"  acceleratorCount: 1'
    calls = "workflow w { scatter (i in range(5)) { call job } }"
    mark = lab.work / "pid"
    source = task(f"echo $$ > {mark}; sleep 600", one_card) + calls
    run = start(lab, lab.write("w.wdl", source), "--runtime=host")
    wait_until(lambda: mark.exists() and len(slurm.jobs()) == 5)
    run.send_signal(number, group=True)
    assert run.finish(check=False).returncode
    slurm.wait_until_clean()
    assert len(slurm.asked("sbatch")) == 5


def test_a_signal_reaches_the_command(slurm):
    run = slurm.start("trap 'echo got; exit 3' USR1; echo up; while :; do sleep 0.1; done")
    run.wait_for_stdout("up")
    run.send_signal(signal.SIGUSR1)
    done = run.finish(check=False)
    assert (done.returncode, done.stdout) == (3, "up\ngot\n")


def test_a_job_whose_run_has_gone_silent_cancels_them_all(lab, slurm):
    """As when the run's machine loses power, so that not even its watchdog is left."""
    (folder := lab.work / "silent" / "1").mkdir(parents=True)
    (folder.parent / "news").mkdir()
    slurm.cluster.occupy("--job-name=taskberth-silent")
    os.mkfifo(heartbeat := folder.parent / "heartbeat")
    serve = f"Agent(Path('{folder}'), patience_seconds=0.5).serve(0)"
    agent = lab.start("python", "-c", f"from taskberth.slurm.agent import Agent, Path; {serve}")
    wait_until((folder.parent / "news/1.started").exists)
    time.sleep(0.7)  # its first look hangs, as on a stalled file server, which is not silence
    looks = 0
    while agent.running:
        with contextlib.suppress(OSError):  # unless it is looking
            os.close(os.open(heartbeat, os.O_WRONLY | os.O_NONBLOCK))
            looks += 1
        time.sleep(0.02)
    assert looks >= 10
    wait_until(lambda: not slurm.jobs())


def test_a_node_that_cannot_start_the_agent_is_named(slurm):
    slurm.in_each_agent("os._exit(9)")  # as when a node lacks the installation
    done = slurm.exec("true", check=False)
    assert "before it could take a task" in done.stderr
    assert len(slurm.asked("sbatch")) == 1


def test_a_node_with_a_broken_driver_is_an_error(slurm):
    slurm.cluster.gpus["n2"].fail(18)
    try:
        done = slurm.exec("true", "--gpu", "nvidia-l40s", "--or-cpu", check=False)
    finally:
        slurm.cluster.gpus["n2"].recover()
    assert done.returncode
    assert " on n2: " in done.stderr
    slurm.wait_until_clean()


def test_a_run_outlasts_a_restart_of_the_controller(lab, slurm):
    calls = "workflow w { call job  call job as second after job }"
    mark, go = lab.work / "began", lab.work / "go"
    command = f"touch {mark}; until [ -e {go} ]; do sleep 0.1; done; echo ran"
    usual = f"Include {lab.env['SLURM_CONF']}\n"
    lab.env["SLURM_CONF"] = lab.write("client.conf", usual)
    run = start(lab, lab.write("w.wdl", task(command) + calls), "--runtime=host")
    wait_until(mark.exists)
    lab.write("client.conf", f"{usual}MessageTimeout=2\n")  # or sbatch would try for ten seconds
    slurm.cluster.stop_controller()
    try:
        go.touch()
        run.wait_for_stderr("`scontrol ping`. Trying again")
    finally:
        slurm.cluster.start_controller()
    assert outputs(run) == {"job.said": ["ran"], "second.said": ["ran"]}
