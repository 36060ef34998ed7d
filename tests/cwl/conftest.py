import shutil

import pytest

from tests.rig.missing import missing


@pytest.fixture
def lab(lab):
    (scratch := lab.root / "tmp").mkdir()
    scratch.chmod(0o1777)
    lab.env.update(TMPDIR=str(scratch), TASKBERTH_MAX_CPUS="8", TASKBERTH_MAX_MEMORY="128GiB")
    return lab


@pytest.fixture
def node():
    """Without it, cwltool would pull an image to evaluate JavaScript."""
    if not (shutil.which("node") or shutil.which("nodejs")):
        missing("JavaScript expressions need Node.js")
