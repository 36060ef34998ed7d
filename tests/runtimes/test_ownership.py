"""A caller who is not root ends up owning what a task wrote, and nothing else changes."""

import os
import signal
import time

import pytest

from tests.runtimes.runtimes import ROOTLESS, on
from tests.runtimes.tasks import (
    PAUSE,
    TIMED,
    USER,
    containers_of_run,
    failure,
    let_go,
    outputs,
    paused,
    start,
    task,
)

MESS = """
mkdir -p deep/er shut/in && touch deep/er/file shut/in/file
ln -s '~{data}' to-input; ln -s '~{outside}' to-outside
chown -R 4321:4321 deep 2>/dev/null
chmod 000 shut/in shut
echo changed >> '~{data}'
"""


@pytest.fixture(params=["root", "1234"])
def image(request, runtime):
    user = request.param
    return runtime.add(runtime.maker.import_image(f"lab/user:{user}", f"USER {user}"))


class Mess:
    def __init__(self, lab, image, then, runtime=""):
        self._lab = lab
        self._others = lab.write("data", "input"), lab.write("outside/file", "outside")
        self._before = self._stamps()
        source = task(MESS + then, runtime, image, inputs="File data String outside")
        inputs = f"data={self._others[0]}", f"outside={self._others[1].parent}"
        lab.env["TASKBERTH_STOP_GRACE"] = "0.2s"
        self.run = start(lab, source, *inputs, user=USER)

    def check_given_back(self):
        lab = self._lab
        assert list(lab.work.glob("runs/2*/work/deep/er/file"))
        assert lab.run("find", "runs", "!", "-user", USER, user=0).stdout == ""
        lab.run("rm", "-r", "runs", user=USER)
        assert self._stamps() == self._before

    def _stamps(self):
        return [os.stat(path).st_ctime_ns for path in (*self._others, self._others[1].parent)]


@on(*ROOTLESS, "apptainer", "host")
def test_after_an_exit(lab, image):
    mess = Mess(lab, image, "exit 3")
    assert mess.run.finish(check=False).returncode == 3
    mess.check_given_back()


@on("podman", "apptainer as root")
def test_root_too_ends_up_owning_them(lab, runtime):
    outputs(start(lab, task("touch new; chown 4321 new; true")))
    assert [path.stat().st_uid for path in lab.work.glob("runs/2*/work/new")] == [0]


@on("docker")
@pytest.mark.parametrize("code", [0, 3])
def test_after_an_exit_with_no_second_container(lab, docker, image, code):
    began = int(time.time())
    mess = Mess(lab, image, f"{PAUSE}; exit {code}")
    folders = paused(lab, mess.run)
    run = containers_of_run(docker, *lab.containers())()[0]["Labels"]["taskberth.run"]
    let_go(*folders)
    assert mess.run.finish(check=False).returncode == code
    mess.check_given_back()
    wanted = {"event": "create", "label": f"taskberth.run={run}"}
    created = docker.client.events(began, f"{time.time():.6f}", wanted, decode=True)
    assert not [event for event in created if "chown" in event["Actor"]["Attributes"]["name"]]


@on("docker")
def test_after_a_timeout(lab, image):
    mess = Mess(lab, image, PAUSE, TIMED)
    assert "time limit" in failure(mess.run)
    mess.check_given_back()


@on("docker", "rootless podman")
def test_after_the_task_is_killed(lab, runtime, image):
    mess = Mess(lab, image, f"trap '' TERM; {PAUSE}")
    paused(lab, mess.run)
    mess.run.send_signal(signal.SIGTERM)
    failure(mess.run)
    mess.check_given_back()
    assert runtime.containers() == []


@on("docker", *ROOTLESS)
def test_after_the_run_is_killed_the_next_run_does_it(lab, runtime, image):
    mess = Mess(lab, image, PAUSE)
    paused(lab, mess.run)
    mess.run.send_signal(signal.SIGKILL)
    mess.run.finish(check=False)
    lab.run("taskberth", "exec", "true", user=USER)
    assert runtime.containers() == []
    mess.check_given_back()


@on("docker", "rootless podman")
def test_a_private_umask_does_not_lock_the_images_user_out(lab, image):
    lab.write("main.wdl", "version 1.1\n" + task("touch new && echo ok", image=image))
    run = lab.start("sh", "-c", "umask 077; exec taskberth run main.wdl", user=USER)
    assert outputs(run) == {"out": "ok"}
