import json

import pytest

from tests.capacity.support import USERS, write_entry
from tests.rig.gpus import DRIVER_VERSION, GPU_IS_LOST, PROHIBITED, VERSION_MISMATCH
from tests.runtimes.runtimes import on

HOST = "--runtime", "host"


def diagnose(lab, *flags, **options):
    """By check, its lines as "verdict: detail"."""
    result = lab.run("taskberth", "doctor", "--json", *flags, check=False, **options)
    assert not result.stderr
    checks, found = json.loads(result.stdout)["checks"], {}
    assert result.returncode == any(check["verdict"] == "failed" for check in checks)
    for check in checks:
        said = f"{check['verdict']}: {check['detail']}\n"
        found[check["check"]] = found.get(check["check"], "") + said
    return found


def test_a_sound_machine(lab, docker, gpus):
    docker.require_gpus()
    gpus.install("L4", "L4")
    found = diagnose(lab)
    assert list(found) == ["machine", "driver", "engine", "toolkit", "ledger", "cache", "state"]
    assert found["driver"] == f"ok: version {DRIVER_VERSION}, with 2 cards\n"
    # Tests may run in a container, whose ledger is rightly called private.
    for check in found.keys() - {"ledger"}:
        assert found[check].startswith("ok: ")
    assert not list(lab.ledger_dir.iterdir())


def test_no_gpu_is_a_warning_and_no_daemon_a_failure(lab):
    found = diagnose(lab)
    assert found["driver"].startswith("warning: this machine has no GPU")
    assert found["engine"].startswith("failed: ")
    assert "--runtime host" in found["engine"]
    table = lab.run("taskberth", "doctor", *HOST, check=False).stdout
    assert ["engine", "ok"] in [line.split()[:2] for line in table.splitlines()]


@pytest.mark.parametrize(
    ("runtime", "first", "cannot"),
    [
        ("host", "ok: the host", "note: it cannot keep a task from your files"),
        ("apptainer", "ok: Apptainer 1.", "note: it cannot hide other cards"),
        ("rootless podman", "ok: Podman", "warning: it cannot enforce memory limits. Use cgroup"),
        ("rootless docker", "ok: Docker", "warning: it cannot enforce memory limits. Use cgroup"),
    ],
    indirect=["runtime"],
)
def test_what_a_runtime_cannot_enforce(lab, runtime, first, cannot):
    said = diagnose(lab)["engine"]
    assert said.startswith(first)
    assert cannot in said
    assert ("rootless" in said) == ("rootless" in runtime.name)


@on("podman")
def test_podmans_cdi_specification(lab, runtime, gpus):
    cards = gpus.install("L4")
    assert "nvidia-ctk cdi generate" in diagnose(lab)["toolkit"]
    lab.engine.describe(cards)
    found = diagnose(lab)
    assert found["toolkit"] == "ok: Podman hands a GPU to a container, as a CDI device\n"
    assert "cannot" not in found["engine"]
    assert runtime.containers() == []


def test_a_missing_toolkit(lab, private_docker, gpus):
    daemon = private_docker(gpu_hook=False)
    gpus.install("L4")
    said = diagnose(lab)["toolkit"]
    assert said.startswith("failed: ")
    assert "NVIDIA Container Toolkit" in said
    assert daemon.client.api.containers(all=True) == []


def test_broken_cards_and_drivers(lab, gpus):
    gpus.install("L4", compute_mode=PROHIBITED)
    gpus.install("L4", error=GPU_IS_LOST)
    said = diagnose(lab, *HOST)["driver"]
    assert "warning: GPU 0 (NVIDIA L4) is in the prohibited compute mode" in said
    assert "failed: GPU 1: GPU is lost" in said
    gpus.fail(VERSION_MISMATCH)
    found = diagnose(lab, *HOST)
    assert found["driver"].startswith("failed: ")
    assert "reboot" in found["driver"]
    assert found["cache"].startswith("ok: ")


@pytest.mark.parametrize(
    ("mode", "remedy"),
    [(0o755, "chmod 1777"), (0o777, "chmod +t"), (0o3770, "open to its group")],
    ids=["private", "not sticky", "group"],
)
def test_who_can_use_the_ledger(lab, mode, remedy):
    lab.ledger_dir.mkdir()
    lab.ledger_dir.chmod(mode)
    assert remedy in diagnose(lab, *HOST)["ledger"]


def test_what_a_killed_run_left(lab):
    write_entry(lab.ledger_dir, "dead", "GPU-0", engine="e")
    assert "warning: the killed run dead still has bookings" in diagnose(lab, *HOST)["ledger"]


def test_folders_that_cannot_be_written(lab):
    closed = {
        "ledger": "TASKBERTH_LEDGER_DIR",
        "cache": "TASKBERTH_CACHE",
        "state": "TASKBERTH_STATE_DIR",
    }
    lab.write("closed/file", "").parent.chmod(0o755)
    env = {variable: lab.work / "closed" / check for check, variable in closed.items()}
    found = diagnose(lab, *HOST, env=env, user=USERS[0])
    for check, variable in closed.items():
        assert found[check].startswith("failed: ")
        assert variable in found[check]
