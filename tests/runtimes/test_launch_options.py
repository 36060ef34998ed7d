"""Launches that pass descriptors through and need no shell, as CWL's do."""

import json

from tests.rig.images import TINY
from tests.runtimes.runtimes import ROOTFUL, ROOTLESS, on
from tests.runtimes.tasks import USER

LAUNCH = """
import json, os, sys
from taskberth.executor import Call, Task
from taskberth.profiles.profile import Profile
from taskberth.run import Run
from taskberth.runtimes.base import Capture, Launch, Mount
from taskberth.settings import Settings

image, options = json.loads(sys.argv[1])
os.mkdir(folder := os.path.abspath("step"))
files = [f"{folder}/out", f"{folder}/err"] if options.pop("to_files", False) else [None, None]
run = Run("steps", Settings.load(), lambda event: None)
for _ in range(options.pop("times", 1)):
    with Call(run, Task(name="t", call="t", profiles=(Profile(),), image=image)) as call:
        call.reserve()
        mounts, capture = [Mount(folder, folder, True)], Capture(*files, folder, os.getcwd())
        outcome = call.launch(Launch(workdir=folder, mounts=mounts, capture=capture, **options))
run.close("succeeded")
sys.exit(outcome.code)
"""


def launch(lab, image, argv, input="", user=None, **options):
    described = json.dumps([image, {"argv": argv, **options}])
    return lab.run("python", "-c", LAUNCH, described, input=input, user=user).stdout


@on(*ROOTFUL, "apptainer")
def test_an_image_with_no_shell_keeps_its_entrypoint_and_reads_a_file(lab, runtime):
    entrypoint = 'ENTRYPOINT ["/bin/busybox", "tr"]'
    image = runtime.add(runtime.maker.derive_image("rm /bin/sh", entrypoint))
    assert launch(lab, image, ["a", "b"], input="aha", keep_entrypoint=True) == "bhb"


@on(*ROOTFUL, "apptainer")
def test_an_entrypoint_is_kept_when_the_streams_go_to_files(lab, runtime):
    image = runtime.maker.import_image("lab/activating:1", 'ENTRYPOINT ["env", "TOOLS=active"]')
    runtime.add(image)
    launch(lab, image, ["sh", "-c", "echo $TOOLS"], keep_entrypoint=True, to_files=True)
    assert (lab.work / "step/out").read_text() == "active\n"


@on(*ROOTFUL, "apptainer")
def test_a_read_only_root_and_no_network(lab, runtime):
    look = "touch /new 2>&1; grep -E 'eth|tap' /proc/net/dev; readlink /proc/self/ns/net"
    options = {"read_only_root": True, "network": "none", "times": 2}
    lines = launch(lab, TINY, ["sh", "-c", look], **options).splitlines()
    assert lines[::2] == ["touch: /new: Read-only file system"] * 2
    assert lab.run("readlink", "/proc/self/ns/net").stdout.strip() not in lines[1::2]
    assert runtime.kind == "apptainer" or lines[1] == lines[3]


@on("docker", *ROOTLESS)
def test_files_are_given_back_with_no_wrapper(lab, runtime):
    image = runtime.add(runtime.maker.import_image("lab/user:1234", "USER 1234"))
    launch(lab, image, ["mkdir", "-p", "a/b"], user=USER)
    assert (lab.work / "step/a/b").stat().st_uid == USER


def test_a_host_task_need_not_inherit_the_environment(lab):
    lab.env["STRAY"] = "1"
    env = launch(lab, None, ["/usr/bin/env"], inherit_env=False, env={"GIVEN": "1"}).split()
    assert "GIVEN=1" in env
    assert "STRAY=1" not in env
