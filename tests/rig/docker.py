"""Which Docker daemon the tests use. The first that applies:

1. the one named by TASKBERTH_TEST_DOCKER_HOST;
2. a private one, for root with dockerd installed, if CI=true or TASKBERTH_TEST_START_DOCKER=1;
3. the engine that already answers on this machine.

`python -m tests.rig.docker -- COMMAND...` makes that choice once for a whole command, so that
pytest's workers or the benchmarks share a daemon. With no daemon it still runs the command.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.rig.daemon import Daemon
from tests.rig.missing import RigUnavailable, in_ci
from tests.rig.private_daemon import PrivateDaemon


def may_start_daemon():
    return in_ci() or os.environ.get("TASKBERTH_TEST_START_DOCKER") == "1"


@contextmanager
def shared_daemon():
    """Yield a daemon that has the tests' image, or raise RigUnavailable."""
    if named := os.environ.get("TASKBERTH_TEST_DOCKER_HOST"):
        yield _first_that_answers([named])
    elif may_start_daemon() and os.geteuid() == 0 and shutil.which("dockerd"):
        with PrivateDaemon() as daemon:
            yield daemon
    else:
        yield _first_that_answers(_users_hosts())


def _users_hosts():
    if host := os.environ.get("DOCKER_HOST"):
        return [host]
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    return ["unix:///var/run/docker.sock", f"unix://{runtime_dir}/docker.sock"]


def _first_that_answers(hosts):
    for daemon in map(Daemon, hosts):
        if daemon.answers():
            daemon.import_image()
            return daemon
    raise RigUnavailable(
        f"no Docker daemon answers at {' or '.join(hosts)}; "
        "as root, TASKBERTH_TEST_START_DOCKER=1 starts a private one"
    )


def _run_to_its_end(command, env):
    """Outlive the command whatever signal ends it, so that the daemon is always cleaned up."""
    child = subprocess.Popen(command, env=env)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends Ctrl-C to the child too
    for forwarded in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(forwarded, lambda number, _: child.send_signal(number))
    status = child.wait()
    return status if status >= 0 else 128 - status


def main(arguments):
    if len(arguments) < 2 or arguments[0] != "--":
        sys.exit("usage: python -m tests.rig.docker -- COMMAND...")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    env = dict(os.environ)
    with ExitStack() as stack:
        try:
            daemon = stack.enter_context(shared_daemon())
        except RigUnavailable as reason:
            print(f"Running without Docker: {reason}", file=sys.stderr)
        else:
            env.update(daemon.env, TASKBERTH_TEST_DOCKER_HOST=daemon.host)
        return _run_to_its_end(arguments[1:], env)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
