"""The scratch user's isolation, and its handling of commands."""

import signal
from contextlib import suppress

import psutil
import pytest

from tests.rig.missing import missing
from tests.rig.waiting import wait_until


def test_the_developers_settings_stay_out(lab, monkeypatch):
    monkeypatch.setenv("TASKBERTH_RUNTIME", "podman")
    monkeypatch.setenv("DOCKER_HOST", "unix:///elsewhere")
    runtime, home, host = lab.run(
        "sh", "-c", "echo ${TASKBERTH_RUNTIME-unset} $HOME $DOCKER_HOST"
    ).stdout.split()
    assert runtime == "unset"
    assert home == str(lab.home())
    assert host.startswith(f"unix://{lab.root}/")


def test_a_failure_shows_standard_error(lab):
    with pytest.raises(pytest.fail.Exception, match=r"(?s)exited with 3.*stderr\nthe cause"):
        lab.run("sh", "-c", "cat >&2; exit 3", input="the cause")


def test_waiting_for_output_ends_with_the_process(lab):
    with pytest.raises(pytest.fail.Exception, match="ended without printing 'ready'"):
        lab.start("true").wait_for_stderr("ready")


def test_teardown_ends_the_orphans_of_a_killed_command(lab):
    parent = lab.start("sh", "-c", "setsid sh -c 'echo $$ ready >&2; exec sleep 600' & wait")
    parent.wait_for_stderr("ready")
    orphan = psutil.Process(int(parent.stderr.split()[0]))
    parent.send_signal(signal.SIGKILL)
    assert parent.finish(check=False).returncode == -signal.SIGKILL
    assert is_alive(orphan)
    lab.close()
    wait_until(lambda: not is_alive(orphan))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_another_user_runs_the_projects_python(lab):
    code = "import taskberth, pathlib; (pathlib.Path.home() / 'a').touch(); open('b', 'w')"
    lab.run("python", "-c", code, user=61001)
    assert (lab.home(61001) / "a").stat().st_uid == (lab.work / "b").stat().st_uid == 61001
    assert lab.run("ls", lab.home(61001), user=61002, check=False).returncode != 0


@pytest.mark.parametrize(
    ("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_a_missing_rig_fails_only_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="no compiler"):
        missing("no compiler")
