"""Runs that are stopped, killed or fail."""

import json
import signal

import psutil
import pytest

from tests.nextflow.running import said, told, with_both_parsers
from tests.rig.waiting import wait_until
from tests.wdl.running import events

STUBBORN = """
    process stubborn {
        accelerator 1
        input: val n
        output: path 'began'
        script: 'trap "" INT TERM; touch began; sleep 600'
    }
    workflow { Channel.of(1..3) | stubborn }
"""


def wait_for_task(lab, run, count=1):
    def have_begun():
        return len(list(lab.work.glob("work/*/*/began"))) >= count

    wait_until(lambda: not run.running or have_begun(), timeout=100)
    assert run.running, run.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_nothing(nf, lab, gpus, docker, number):
    """Ctrl-C reaches the whole group. The kill is for Nextflow alone."""
    docker.require_gpus()
    gpus.install("L4")
    nf.write(STUBBORN)
    run = nf.start("--cache-behavior", "always", env={"TASKBERTH_STOP_GRACE": "0.5s"})
    wait_for_task(lab, run)
    [server] = psutil.Process(run.pid).children()
    run.send_signal(number, group=number == signal.SIGINT)
    assert run.finish(check=False).returncode
    if number == signal.SIGKILL:
        wait_until(lambda: events(lab, "ended"))
    else:
        assert not server.is_running()
    assert [each["state"] for each in events(lab, "ended")] == ["cancelled"]
    assert not lab.containers()
    assert len(events(lab, "reserved")) == 1
    assert not events(lab, "cachestored")
    assert "Traceback" not in run.stderr
    assert "ERROR" not in run.stderr
    lab.run("taskberth", "exec", "--gpu", "any", "--wait", "0s", "--", "true")


@pytest.mark.thorough
def test_nextflow_stops_if_the_server_is_killed(nf, lab):
    nf.write(STUBBORN.replace("accelerator 1", ""))
    run = nf.start()
    wait_for_task(lab, run)
    [server] = psutil.Process(run.pid).children()
    server.kill()
    assert run.finish(check=False).returncode == 1
    assert "taskberth ended during the run" in run.stderr


@pytest.mark.thorough
def test_finish_lets_running_tasks_end_and_starts_no_more(nf, lab, gpus, docker):
    docker.require_gpus()
    gpus.install("L4")
    nf.write(
        """
        process on_the_card {
            accelerator 1
            containerOptions "-v $launchDir/flags:/flags"
            input: val n
            script: 'touch /flags/began; until [ -e /flags/go ]; do sleep 0.1; done'
        }
        process fails {
            containerOptions "-v $launchDir/flags:/flags"
            script: 'until [ -e /flags/began ]; do sleep 0.1; done; exit 7'
        }
        workflow { on_the_card(Channel.of(1..3)); fails() }
        """,
        "process.errorStrategy = 'finish'",
    )
    (lab.work / "flags").mkdir()
    run = nf.start()
    wait_until(lambda: not run.running or len(events(lab, "callfailed")) == 2, timeout=100)
    lab.write("flags/go", "")
    finished = run.finish(check=False)
    assert finished.returncode == 1
    assert len(told(finished, "runs on")) == 2
    assert sorted(each["exit_code"] for each in events(lab, "finished")) == [0, 7]


@pytest.mark.thorough
def test_a_removed_container_is_run_again_without_using_up_a_retry(nf, lab, docker):
    nf.write(
        """
        process job {
            containerOptions "-v $launchDir/flags:/flags"
            output: stdout
            script: "mkdir /flags/once && touch began && sleep 600; echo attempt $task.attempt"
        }
        process once {
            omicsRetryOn5xx false
            errorStrategy 'ignore'
            script: 'touch began; sleep 600'
        }
        workflow { job | view; once() }
        """
    )
    (lab.work / "flags").mkdir()
    run = nf.start()
    wait_for_task(lab, run, count=2)
    docker.remove_containers(lab.containers())
    assert said(run.finish()) == ["attempt 1"]
    assert "interrupted" in run.stderr
    assert len(nf.attempts("once")) == 1


def test_a_broken_rule_found_at_run_time_is_never_retried_or_ignored(nf):
    nf.write(
        """
        process job {
            omicsResourceFallbackOrder { [[cpus: n]] }
            errorStrategy 'ignore'
            input: val n
            script: 'true'
        }
        workflow { job(-2) }
        """
    )
    run = nf.run(check=False)
    assert run.returncode == 1
    assert "main.nf:1: [rule 11] task job: cpus cannot be -2" in run.stderr


@with_both_parsers
def test_check_and_run_report_every_mistake_before_any_task(nf, lab):
    nf.write(
        """
        process fine {
            cpus 2; script: 'true'
        }
        process later {
            memory { 1.GB * n }; input: val n; script: 'true'
        }
        process unit {
            omicsResourceFallbackOrder([[memory: '4 GiB']]); script: 'true'
        }
        process card {
            accelerator 1, type: 'nvidia-l4'; script: 'true'
        }
        process first {
            containerOptions { "-v $launchDir:/launched" }
            memory { 3.GB * task.attempt * params.size }; script: 'true'
        }
        workflow { fine(); later(1); unit(); card(); first() }
        """,
        "trace.enabled = true; params.size = 2",
    )
    checked = lab.run("taskberth", "check", "main.nf", "--json", check=False)
    assert checked.returncode == 1
    report = json.loads(checked.stdout)
    where = {each["call"]: each["where"] for each in report["landings"]}
    assert (where["fine"], where["later"]) == ("2 cores, 1 GiB", "known at run time")
    assert where["first"] == "1 core, 6 GiB"
    found = [(each["task"], each["rule"], each["place"]["line"]) for each in report["findings"]]
    assert found == [("unit", "11", 7), ("card", "machine", 10)]
    left = {path.name for path in lab.work.iterdir()} - {"main.nf", "nextflow.config"}
    assert left <= {".nextflow"}  # which Nextflow makes in any case
    assert not (lab.work / ".nextflow/history").exists()

    run = nf.run(check=False)
    assert run.returncode == 1
    assert 'memory cannot be "4 GiB"' in run.stderr
    assert "ALL_PROFILES_INSTANCE_RESERVATION_FAILED" in run.stderr
    assert not events(lab, "reserved")


@pytest.mark.parametrize(
    ("arguments", "path", "message"),
    [
        ([], "", "there is no `nextflow` on PATH"),
        (["-i", "absent.json"], None, "cannot read the inputs in absent.json"),
        (["params.json"], None, "params.json is not NAME=VALUE"),
        (["--nextflow=-name 'x"], None, "--nextflow: No closing quotation"),
    ],
)
def test_a_bad_command_line_is_explained(nf, lab, arguments, path, message):
    nf.write("workflow {}")
    own_folder = lab.env["PATH"].partition(":")[0]
    run = nf.run(*arguments, check=False, env={} if path is None else {"PATH": own_folder})
    assert run.returncode == 2
    assert message in run.stderr
