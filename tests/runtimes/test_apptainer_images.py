"""Converting Docker images for Apptainer, and using SIF files."""

import os
import shutil
import signal

import pytest

from tests.rig.images import TINY
from tests.rig.registry import ADDRESS, Registry
from tests.rig.waiting import wait_until
from tests.runtimes.runtimes import on
from tests.runtimes.tasks import (
    PAUSE,
    failure,
    in_turn,
    let_go,
    outputs,
    paused,
    printed,
    start,
    task,
)

pytestmark = on("apptainer as root")

# The real Apptainer, whose pull is counted, and stalls when it has written half of the file.
SLOW = """\
#!/bin/sh
[ "$2" = pull ] || exec {real} "$@"
echo $$ >> {work}/pulls
head -c 1000000 {sif} > "$4"
until [ -e {work}/resume ]; do sleep 0.05; done
cat {sif} > "$4"
"""


@pytest.fixture
def store(lab, runtime):
    lab.env["TASKBERTH_IMAGE_DIR"] = str(lab.work / "images")
    return lab.work / "images"


def in_image(lab, image, *command, **options):
    return lab.start("taskberth", "exec", "--image", image, "--", *command, **options)


def test_runs_share_one_slow_conversion_which_outlives_a_kill_and_a_cancel(lab, store):
    real = os.path.realpath(shutil.which("apptainer"))
    lab.write("slow/apptainer", SLOW.format(real=real, work=lab.work, sif=lab.engine.sif(TINY)))
    env = {"PATH": f"{lab.work}/slow:{lab.environment()['PATH']}:{os.path.dirname(real)}"}

    def needing():
        run = in_image(lab, "tools:1", "echo", "ran", env=env)
        run.wait_for_stderr("pulling tools:1")
        return run

    def pulls():
        return len((lab.work / "pulls").read_text().split()) if list(halves()) else 0

    def halves():
        return store.glob("partial/*/image.sif")

    killed = needing()
    wait_until(lambda: pulls() == 1)
    waiting = needing()
    waiting.send_signal(signal.SIGINT)
    assert waiting.finish(check=False).returncode == 130
    killed.close()
    runs = [needing() for _ in range(4)]
    wait_until(lambda: pulls() == 2)
    assert not list(store.glob("*.sif"))
    lab.write("resume", "")
    assert [run.finish().stdout for run in runs] == ["ran\n"] * 4
    assert len((lab.work / "pulls").read_text().split()) == 2
    assert not list(store.glob("partial/*"))


def test_an_image_is_pulled_once_and_a_run_keeps_it_when_it_is_refreshed(lab, store):
    registry = Registry(lab)
    lab.env["APPTAINER_NO_HTTPS"] = "1"
    image = registry.publish("tools:1", {"/note": "old"})
    assert "apptainer registry login" in failure(in_image(lab, image, "true"))
    registry.log_in()
    assert "cannot get the image" in failure(in_image(lab, f"{ADDRESS}/absent:1", "true"))
    second = task("cat /note", image=image, name="u", inputs="String after")
    run = start(lab, in_turn(task(f"cat /note; {PAUSE}", image=f"docker://{image}"), second))
    folders = paused(lab, run)

    registry.publish("tools:1", {"/note": "new"})
    assert in_image(lab, image, "cat", "/note").finish().stdout == "old"
    [link] = store.glob("*tools_1-*.sif")
    pinned = link.resolve()
    let_go(*folders)
    assert outputs(run) == {"first": "old", "second": "old"}
    link.unlink()
    assert in_image(lab, image, "cat", "/note").finish().stdout == "new"
    assert pinned.exists()


def test_a_sif_file_is_keyed_by_its_content(lab, runtime, store):
    other = runtime.add(runtime.maker.import_image("lab/user:1234", "USER 1234"))
    lab.env["TASKBERTH_CACHE_BEHAVIOR"] = "always"

    def result(source, name):
        shutil.copyfile(lab.engine.sif(source), lab.work / name)
        return printed(lab, task("cat /proc/sys/kernel/random/uuid", image=name))

    first = result(TINY, "a.sif")
    assert result(TINY, "moved.sif") == first
    assert result(other, "a.sif") != first


def test_a_sif_file_that_changes_mid_run_is_not_run(lab, runtime):
    shutil.copyfile(lab.engine.sif(TINY), sif := lab.work / "a.sif")
    second = task("true", image=sif, name="u", inputs="String after")
    run = start(lab, in_turn(task(PAUSE, image=sif), second))
    folders = paused(lab, run)
    shutil.copyfile(sif, lab.work / "new")
    (lab.work / "new").rename(sif)
    let_go(*folders)
    assert "has changed since the run began" in failure(run)


def test_files_that_are_no_image(lab, runtime):
    lab.write("text.sif", "<html>" * 100)
    (lab.work / "half.sif").write_bytes(lab.engine.sif(TINY).read_bytes()[:100_000])
    causes = {"text.sif": "not a SIF file", "half.sif": "cut short", "no.sif": "No such file"}
    for name, cause in causes.items():
        assert cause in failure(in_image(lab, name, "true"))
