"""Fixtures over the rigs in tests/rig."""

import functools
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import pytest
from hypothesis import settings

from tests.rig.docker import may_start_daemon, shared_daemon
from tests.rig.engines import ENGINES
from tests.rig.gpus import Gpus, build_library
from tests.rig.missing import RigUnavailable, missing
from tests.rig.private_daemon import PrivateDaemon
from tests.rig.scratch import scratch_folder
from tests.rig.user import Lab
from tests.runtimes.runtimes import IN_CONTAINERS, Runtime

# The same examples on every machine, and no deadline for a busy one to miss.
settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")

# Under nohup, or in a script's background, these are ignored, and the tests' commands would inherit
# that. They do not inherit a handler.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

_WARM_UP = """
import WDL
from taskberth.settings import user_folder
from taskberth_cwl.schemas import install_schemas
from taskberth_wdl.miniwdl_private.shortcuts import cache_grammars

install_schemas(False)
cache_grammars(user_folder("cache") / "grammars")
for version in ("1.0", "1.1"):
    WDL.parse_document(f"version {version}")
"""


@contextmanager
def _or_missing():
    try:
        yield
    except RigUnavailable as reason:
        missing(str(reason))


@pytest.fixture(scope="session")
def nvml_library():
    with scratch_folder("nvml") as folder, _or_missing():
        yield build_library(folder)


@pytest.fixture
def gpus(nvml_library):
    """The cards that `lab`'s commands see: none until the test installs some."""
    with scratch_folder("cards") as folder:
        yield Gpus(nvml_library, folder)


@pytest.fixture(scope="session")
def docker():
    """A daemon shared with other tests: do not stop it, or assume its containers are yours."""
    with _or_missing(), shared_daemon() as daemon:
        yield daemon


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """A user's cache folder after a first run of WDL and CWL, which costs as much as several."""
    folder = tmp_path_factory.mktemp("cache")
    env = os.environ | {"XDG_CACHE_HOME": str(folder)}
    subprocess.run([sys.executable, "-c", _WARM_UP], env=env, check=True)
    return folder


@pytest.fixture
def lab(request, gpus, warm_cache):
    """A scratch user, who finds a Docker daemon only if the test also asks for `docker`."""
    daemon = request.getfixturevalue("docker") if "docker" in request.fixturenames else None
    # Open to all like /var/tmp, so that any of the test's users can be first to make the ledger.
    with (
        scratch_folder("lab", mode=0o1777) as root,
        closing(Lab(root, gpus, daemon, warm_cache)) as lab,
    ):
        yield lab


@pytest.fixture
def private_docker(lab):
    """`private_docker(gpu_hook=True)` starts a daemon for this test alone; `lab` then uses it."""
    if not may_start_daemon():
        missing("needs a Docker daemon of its own: as root, set TASKBERTH_TEST_START_DOCKER=1")
    with ExitStack() as stack:

        def start(**options):
            with _or_missing():
                lab.docker = stack.enter_context(PrivateDaemon(**options))
            return lab.docker

        yield start


@pytest.fixture(scope="session")
def engines(docker):
    """`engines("rootless podman")` is one of tests.rig.engines, started at its first use."""
    with ExitStack() as stack:

        @functools.cache
        def started(name):
            with _or_missing():
                return stack.enter_context(ENGINES[name](docker))

        yield started


@pytest.fixture(params=["host", *IN_CONTAINERS])
def runtime(request, lab):
    """Runs a test on each runtime, or on those named with `tests.runtimes.runtimes.on`."""
    return Runtime(request, lab)


@pytest.fixture(scope="session")
def s3():
    from tests.rig.s3 import s3_server  # boto3 takes a while to load

    with s3_server() as server:
        yield server
