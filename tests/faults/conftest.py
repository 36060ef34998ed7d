import random
import subprocess
from contextlib import ExitStack

import pytest

from tests.faults.trial import Trial
from tests.nextflow.running import Pipelines
from tests.rig.missing import missing, require_root


@pytest.fixture
def card(gpus):
    return gpus.install("L4")[0]


@pytest.fixture
def trial(request, lab, docker, card, language, seed):
    """Its chances are seeded by the test's name, which holds `seed`."""
    docker.require_gpus()
    (scratch := lab.root / "tmp").mkdir()
    scratch.chmod(0o1777)
    lab.env.update(TMPDIR=str(scratch), TASKBERTH_MAX_CPUS="8", TASKBERTH_MAX_MEMORY="64GiB")
    if language == "nf":
        Pipelines(lab)
    return Trial(lab, language, random.Random(request.node.name))


@pytest.fixture
def small_disk(lab):
    """`small_disk(folder)` mounts one there."""
    require_root("mount a small disk")
    with ExitStack() as mounted:

        def mount(folder):
            folder.mkdir(exist_ok=True)
            if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", folder]).returncode:
                missing("cannot mount a tmpfs")
            mounted.callback(subprocess.run, ["umount", "--lazy", folder], check=True)

        yield mount
