"""Faults strike a real run at seeded random moments.

Each run must end with the right output or a clear error, and leave no container, lease or partial
cache entry; the next run must give the right output. `form` says how many moments are tried.
"""

import signal
import struct
import subprocess
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest

from tests.faults.form import IS_SHORT, ROUNDS
from tests.rig.gpus import GPU_IS_LOST
from tests.wdl.running import events

_DAY = 86400

_LANGUAGES = ("wdl", "cwl", "nf")
_PLACES, _SHORT_ON_DISKS = ("work", "cache", "state", "ledger"), ("nf", "cwl", "wdl", "wdl")

pytestmark = [pytest.mark.parametrize("seed", range(ROUNDS)), pytest.mark.timeout(400)]


def in_each_language(short):
    """The short form has time for each fault in only some, and has several faults for each."""
    return pytest.mark.parametrize("language", short.split() if IS_SHORT else _LANGUAGES)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@in_each_language(short="wdl cwl")
def test_a_signal_to_stop(trial, name):
    trial.await_moment(run := trial.start())
    _send(run, signal.Signals[name], trial.random)
    trial.judge(run, "")  # whoever sent it needs no reason
    trial.assert_tidy()
    trial.assert_recovers()


@in_each_language(short="wdl nf")
def test_a_kill(trial):
    trial.await_moment(run := trial.start(), earliest=2)
    _send(run, signal.SIGKILL, trial.random)
    trial.judge(run, "")
    trial.assert_recovers()


@in_each_language(short="cwl")
def test_a_restart_of_docker(trial, private_docker):
    daemon = private_docker()
    trial.await_moment(run := trial.start(), earliest=2)
    daemon.restart()
    trial.judge(run, "Docker")
    trial.assert_tidy()
    trial.assert_recovers()


@pytest.mark.parametrize(
    ("place", "language"),
    [*(zip(_PLACES, _SHORT_ON_DISKS, strict=True) if IS_SHORT else product(_PLACES, _LANGUAGES))],
)
def test_a_full_disk(trial, lab, small_disk, place):
    folder = {
        "work": trial.folder,
        "cache": trial.cache,
        "state": lab.state_dir(),
        "ledger": lab.ledger_dir,
    }[place]
    small_disk(folder)
    run = trial.start()
    trial.await_moment(run)
    with suppress(OSError), (filler := folder / "filler").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    # Trouble with the cache or the record costs time, and never the run.
    trial.judge(run, *(("No space left", "is full") if place in ("work", "ledger") else ()))
    filler.unlink()
    trial.assert_tidy()
    trial.assert_recovers()


@in_each_language(short="wdl")
def test_a_lost_card(trial, gpus, card):
    trial.await_moment(run := trial.start())
    gpus.update(card, error=GPU_IS_LOST)
    trial.judge(run, "is lost")
    trial.assert_tidy()
    gpus.update(card, error=0)
    trial.assert_recovers()


@in_each_language(short="cwl")
def test_steps_of_the_clock(trial, lab, language):
    library, step = lab.root / "clock.so", lab.root / "step"
    source = Path(__file__).with_name("clock.c")
    subprocess.run(
        ["cc", "-std=gnu23", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True
    )
    step.write_bytes(struct.pack("q", 0))
    env = {"LD_PRELOAD": library, "CLOCK_STEP_FILE": step}
    run = trial.start(env=env)
    for seconds in trial.random.sample([_DAY, -_DAY], 2):
        trial.await_moment(run, earliest=2)
        with step.open("r+b") as file:
            file.write(struct.pack("q", seconds))
    # Nextflow itself cannot end a run before the time at which it began.
    trial.judge(run, *["Duration unit cannot be a negative"] * (language == "nf" and seconds < 0))
    shown = int(lab.run("date", "+%s", env=env).stdout)
    assert shown - time.time() == pytest.approx(seconds, abs=100)
    # No wait ran out, and no time limit.
    assert [each["resource_type"] for each in events(lab, "reserved")].count("nvidia-l4") == 3
    trial.assert_tidy()
    trial.assert_recovers()


@in_each_language(short="wdl")
def test_a_user_with_a_strict_umask(trial, lab, docker, seed):
    trial.user, trial.prefix = 4321, ("sh", "-c", 'umask 077; exec "$@"', "sh")
    if seed % 2 == 0:
        image = docker.import_image("lab/user:1234", "USER 1234")
        settings = lab.write("settings.toml", f'[images]\n"{docker.image}" = "{image}"\n')
        lab.env["TASKBERTH_CONFIG"] = str(settings)
    lab.env.pop("NXF_HOME", None)  # the shared one is not this user's
    # Late, so that the next run has results to restore.
    trial.await_moment(run := trial.start(), earliest=10)
    _send(run, trial.random.choice([signal.SIGINT, signal.SIGKILL]), trial.random)
    trial.judge(run, "")
    trial.assert_recovers()
    assert {path.lstat().st_uid for path in trial.folder.rglob("*")} == {trial.user}


def _send(run, number, random):
    """To the process, or as a terminal does to its group."""
    with suppress(ProcessLookupError):
        run.send_signal(number, group=random.random() < 0.5)
