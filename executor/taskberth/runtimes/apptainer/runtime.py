"""The Apptainer runtime. With no daemon, a container is a host process, and dies with its run."""

import contextlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator

import msgspec

from taskberth.errors import LaunchError
from taskberth.runs import events
from taskberth.runtimes.apptainer import command
from taskberth.runtimes.apptainer.program import Program
from taskberth.runtimes.apptainer.store import Store, stamp_of
from taskberth.runtimes.base import Allotment, Exit, Image, Launch, Owner, required
from taskberth.runtimes.folders import take_back
from taskberth.runtimes.footprint import Footprint, Totals
from taskberth.runtimes.host import HostProcess, HostRuntime
from taskberth.runtimes.texts import refuse_raw_bytes
from taskberth.settings import Settings


class ApptainerRuntime:
    name = "apptainer"
    engine_id: str | None = None

    def __init__(
        self,
        settings: Settings,
        owner: Owner,
        emit: Callable[[events.Event], None],
        cancelled: threading.Event,
    ) -> None:
        self._program, self._store, self._host = Program(), Store(settings), HostRuntime(owner)
        self._emit, self._cancelled = emit, cancelled

    def resolve(self, reference: str) -> Image:
        return self._store.resolve(reference, self._program, self._emit, self._cancelled)

    def fetch(self, image: Image) -> None:
        [path] = image.origins
        try:
            is_the_same = stamp_of(path) == image.stamp
        except OSError as error:
            raise LaunchError(
                f"cannot read the image {path} on {os.uname().nodename}: {error.strerror}. "
                "Keep SIF files and TASKBERTH_IMAGE_DIR where all machines see them"
            ) from None
        if not is_the_same:
            raise LaunchError(f"the image {path} has changed since the run began. Run it again")

    def start(self, launch: Launch, image: Image | None, allotment: Allotment) -> Container:
        self.fetch(image := required(image))
        program, variables = self._program, command.task_variables(launch, allotment)
        refuse_raw_bytes(program.title, launch.argv, launch.mounts, variables)
        if launch.privileged and os.geteuid():
            text = f"{program.title} runs tasks as you, and cannot make one privileged"
            self._emit(events.Notice("warning", text))
        with contextlib.ExitStack() as cleanup:
            parent = launch.capture.scratch if launch.capture else None
            try:
                scratch = tempfile.mkdtemp(prefix=".apptainer-", dir=parent)
            except OSError as error:
                raise LaunchError(f"cannot make the task's /tmp: {error}") from None
            cleanup.callback(_remove, scratch)
            words = command.arguments(launch, image, allotment, variables.pop("HOME"), scratch)
            env = {program.variable_prefix + name: value for name, value in variables.items()}
            # Where a site has turned nvidia-container-cli on, this hides the other cards.
            env["NVIDIA_VISIBLE_DEVICES"] = variables["NVIDIA_VISIBLE_DEVICES"]
            outer = Launch(
                argv=[program.path, *words],
                workdir="/",
                env=program.env_for_tasks | env,
                capture=launch.capture,
                streams=launch.streams,
                inherit_env=False,
            )
            process = self._host.start(outer, None, msgspec.structs.replace(allotment, env={}))
            return Container(process, cleanup.pop_all())

    def close(self, thorough: bool) -> bool:
        return True


class Container:
    def __init__(self, process: HostProcess, cleanup: contextlib.ExitStack) -> None:
        self._process, self._cleanup = process, cleanup

    def wait(self) -> Exit:
        with self._cleanup:
            return self._process.wait()

    @property
    def totals(self) -> Totals | None:
        return self._process.totals

    def footprint(self) -> Footprint:
        return self._process.footprint()

    def signal(self, number: int) -> None:
        """Sent to the whole group, it would arrive three times, and unmount the image."""
        inside = [] if number == signal.SIGKILL else list(_commands(self.footprint()))
        for pid in inside:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        if not inside:
            self._process.signal(number)


def _commands(footprint: Footprint) -> Iterator[int]:
    """The children of the container's init, and the other processes in its group."""
    found = {pid: status for pid in footprint.pids if (status := _status(pid))}
    depth = len(_status(os.getpid())["NSpid"]) + 1
    for init, of_init in found.items():
        if of_init["NSpid"][depth - 1 :] == ["1"]:
            for pid, status in found.items():
                is_inside = pid != init and len(status["NSpid"]) >= depth
                shares_group = status["NSpgid"][0] == of_init["NSpgid"][0]
                if is_inside and (shares_group or status["PPid"] == [str(init)]):
                    yield pid


def _status(pid: int) -> dict[str, list[str]]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as file:
        return {name: rest.split() for name, _, rest in (line.partition(":") for line in file)}
    return {}


def _remove(folder: str) -> None:
    take_back(folder)
    shutil.rmtree(folder, ignore_errors=True)
