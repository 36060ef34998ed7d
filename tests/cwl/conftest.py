import os
import shutil
import subprocess
import sys

import pytest

from tests.rig.missing import missing


@pytest.fixture(scope="session")
def compiled_schemas(tmp_path_factory):
    """A cache folder as a user's first run leaves it. That run costs as much as four others."""
    folder = tmp_path_factory.mktemp("schemas")
    code = "from taskberth_cwl.schemas import install_schemas; install_schemas(False)"
    env = os.environ | {"XDG_CACHE_HOME": str(folder)}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    return folder


@pytest.fixture
def lab(lab, compiled_schemas):
    shutil.copytree(compiled_schemas, lab.home() / ".cache")
    (scratch := lab.root / "tmp").mkdir()
    scratch.chmod(0o1777)
    lab.env.update(TMPDIR=str(scratch), TASKBERTH_MAX_CPUS="8", TASKBERTH_MAX_MEMORY="128GiB")
    return lab


@pytest.fixture
def node():
    """Without it, cwltool would pull an image to evaluate JavaScript."""
    if not (shutil.which("node") or shutil.which("nodejs")):
        missing("JavaScript expressions need Node.js")
