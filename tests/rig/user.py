"""A scratch user on a scratch machine: commands run here touch nothing of the developer's."""

import os
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.rig.missing import require_root
from tests.rig.process import TIMEOUT_S, Process
from tests.rig.waiting import wait_until

__all__ = ["ASCII_LOCALE", "REPOSITORY", "Lab", "as_user", "wait_until"]

REPOSITORY = Path(__file__).parents[2]
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
_BECOME = Path(__file__).with_name("become.py")
# Stand-ins that fail, or a test with no daemon would go on to the machine's Podman or Apptainer.
_NO_ENGINES = Path(__file__).with_name("no_engines")
_STRAY_PREFIXES = (
    "APPTAINER",
    "SINGULARITY",
    "CONTAINER_",
    "TASKBERTH_",
    "MINIWDL",
    "DOCKER_",
    "XDG_",
    "AWS_",
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    # Without bytecode, every command takes twice as long to start.
    "PYTHONDONTWRITEBYTECODE",
    # Users do not have it, and it would hide a missing flush.
    "PYTHONUNBUFFERED",
)


class Lab:
    """Every user has a home and a state folder; all share `work`, the ledger and the cards.

    `user` is a numeric uid that needs no account, or None for `lab.user`, which at first is
    whoever runs the tests.
    """

    def __init__(self, root, gpus, docker=None, warm_cache=None):
        self.root = root
        self.work = root / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.ledger_dir = root / "ledger"  # not made here: that is the first run's job
        self.docker = docker
        self.engine = None  # one from tests.rig.engines, in whose sandbox commands then run
        self.user = None
        self.env = {}  # a test's own additions, for all of its commands
        self._gpus, self._warm_cache = gpus, warm_cache
        self._processes = []

    def home(self, user=None):
        user = self.user if user is None else user
        home = self.root / ("home" if user is None else f"home-{user}")
        if not home.exists():
            home.mkdir(mode=0o700)
            (home / "run").mkdir(mode=0o700)
            if self._warm_cache:
                shutil.copytree(self._warm_cache, home / ".cache")
            for path in (home, *home.rglob("*")) if user is not None else ():
                os.chown(path, user, user)
        return home

    def state_dir(self, user=None):
        return self.home(user) / "state"

    def environment(self, user=None):
        home = self.home(user)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_STRAY_PREFIXES)}
        env = {
            **inherited,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / ".cache"),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "XDG_CONFIG_DIRS": str(self.root / "etc"),
            "XDG_DATA_HOME": str(home / ".local/share"),
            "XDG_STATE_HOME": str(home / ".local/state"),
            "XDG_RUNTIME_DIR": str(home / "run"),
            "TASKBERTH_LEDGER_DIR": str(self.ledger_dir),
            "TASKBERTH_STATE_DIR": str(self.state_dir(user)),
            "DOCKER_HOST": self.docker.host if self.docker else f"unix://{self.root}/no.sock",
            **(self.engine.env if self.engine else {}),
            **self._gpus.env,
            **self.env,
        }
        engines = [self.engine.programs, _NO_ENGINES] if self.engine else [_NO_ENGINES]
        return env | {"PATH": os.pathsep.join(map(str, [*engines, env["PATH"]]))}

    def write(self, name, text):
        """Write `text`, dedented, to a file in the working folder, and return its path."""
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).removeprefix("\n"))
        path.chmod(0o755 if path.read_text().startswith("#!") else 0o644)
        return path

    def run(self, *command, check=True, timeout=TIMEOUT_S, **options):
        """Run a command to its end; `options` are those of `start`."""
        __tracebackhide__ = True
        return self.start(*command, **options).finish(check=check, timeout=timeout)

    def start(self, *command, env=None, user=None, cwd=".", input=""):
        """Start a command in the background. In `env`, None removes a variable."""
        user = self.user if user is None else user
        launcher = [] if user is None else self._launcher(user)
        if self.engine:
            launcher = [*self.engine.sandbox.enter(self.work / cwd), *launcher]
        variables = {**self.environment(user), **(env or {})}
        with tempfile.TemporaryFile() as stdin:
            stdin.write(input.encode())
            stdin.seek(0)
            process = Process(
                command,
                launcher=launcher,
                cwd=self.work / cwd,
                env={name: str(value) for name, value in variables.items() if value is not None},
                stdin=stdin,
            )
        self._processes.append(process)
        return process

    def containers(self):
        """The ids of the containers, running or not, that mount something of this lab's."""
        return self.docker.containers_mounting(self.root)

    def close(self):
        for process in self._processes:
            process.close()
        if self.engine:
            self.engine.reset()
        if self.docker and self.docker.answers():
            self.docker.remove_containers(self.containers())

    def _launcher(self, uid):
        require_root("run a command as another user")
        socket = self.docker and self.docker.socket
        return as_user(uid, [socket.stat().st_gid] if socket else [])


def as_user(uid, groups=()):
    """Goes in front of a command."""
    needed = ":".join(map(str, (sys.base_prefix, sys.prefix, REPOSITORY)))
    return [sys.executable, "-I", str(_BECOME), str(uid), ":".join(map(str, groups)), needed]
