"""One workflow, in any of the three languages, and what must hold after a fault has struck it."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path

from taskberth.cache.store import Store
from taskberth.runtimes.docker.engine import RUN_LABEL
from tests.rig.user import wait_until

WORKLOAD = Path(__file__).with_name("workload")
_PROGRESS_LINES = 17  # about as many as a whole run prints
_PYTHON_OR_JAVA_TRACES = ("Traceback (most recent", "a fault in taskberth", "Unhandled", "\tat ")


def _step(name, *texts):
    return "".join(texts) + f"{name}\n" + "".join(f"{n}\n" for n in range(1, 5001))


RIGHT_OUTPUT = _step("last", *(_step(name, _step("first", "given\n")) for name in "abc"))


class Trial:
    def __init__(self, lab, suffix, random):
        self.lab, self.random, self._suffix = lab, random, suffix
        self.user, self.prefix = None, ()
        self.folder = lab.work / "here"  # the current folder, in which each run makes its own
        self.folder.mkdir()
        self.folder.chmod(0o777)
        self.cache = lab.work / "cache"
        self.behavior = random.choice(["always", "on-failure"])
        self._runs = 0
        shutil.copytree(WORKLOAD, lab.work, dirs_exist_ok=True, copy_function=shutil.copyfile)
        lab.work.chmod(0o1777)
        lab.write("given.txt", "given\n")

    def start(self, **options):
        self._runs += 1
        work = self.lab.work
        return self.lab.start(
            *(*self.prefix, "taskberth", "run", work / f"main.{self._suffix}"),
            *(f"script={work}/step.sh", f"text={work}/given.txt", f"--dir=run{self._runs}/."),
            *(f"--cache={self.cache}", f"--cache-behavior={self.behavior}"),
            cwd=self.folder,
            user=self.user,
            **options,
        )

    def await_moment(self, run, earliest=0):
        """A random one, counted in lines of progress so that a busy machine shifts it little."""
        lines = self.random.randrange(earliest, _PROGRESS_LINES)
        wait_until(lambda: _has_loaded(run) or not run.running, 100)
        wait_until(lambda: run.stderr.count("\n") >= lines or not run.running, 100)
        time.sleep(self.random.uniform(0, 0.25))

    def judge(self, run, *causes):
        """It gives the right output, or fails and names one of `causes`. True for the first."""
        __tracebackhide__ = True
        ended = run.finish(check=not causes)
        said = ended.stdout + ended.stderr
        print(f"--- exit {ended.returncode}\n{said}")
        assert not any(trace in said for trace in _PYTHON_OR_JAVA_TRACES)
        if ended.returncode:
            assert any(cause in said for cause in causes)
        else:
            is_right = self._output(ended.stdout).read_text() == RIGHT_OUTPUT
            assert is_right
        return not ended.returncode

    def assert_tidy(self):
        __tracebackhide__ = True
        with suppress(TimeoutError):  # Docker removes the holders of networks in its own time
            wait_until(lambda: not self._leftovers(), 20)
        assert not self._leftovers()
        store = Store(self.cache)
        for manifest in self.cache.glob("entries/*/*.json"):
            assert all(map(store.has_whole, store.read(manifest.stem).files))

    def assert_recovers(self):
        __tracebackhide__ = True
        self.judge(self.start())
        self.assert_tidy()

    def _output(self, stdout):
        if self._suffix == "nf":
            return self.folder / f"run{self._runs}/pubdir/last.txt"
        result = json.loads(stdout)
        is_wdl = self._suffix == "wdl"
        return Path(result["outputs"]["faults.made"] if is_wdl else result["made"]["path"])

    def _leftovers(self):
        lab = self.lab
        runs = {record.stem for record in lab.state_dir(self.user).glob("runs/*.jsonl")}
        everyones = lab.docker.client.api.containers(all=True)
        labelled = [each["Id"] for each in everyones if each["Labels"].get(RUN_LABEL) in runs]
        files = *lab.ledger_dir.glob("*.*"), *self.cache.glob("tmp/*")
        return {*labelled, *lab.containers(), *files}


def _has_loaded(run):
    """Until then it is only Python starting, which answers Ctrl-C with a traceback of its own."""
    with suppress(OSError):
        mapped = Path(f"/proc/{run.pid}/maps").read_text()
        return "msgspec" in mapped or "libjvm" in mapped
    return False
