"""What a job runs: reports in, waits for its order, runs that one command, and says how it ended.

python -m taskberth.slurm.agent FOLDER GPUS
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from functools import partial
from pathlib import Path

import msgspec

from taskberth.errors import GpuFault, LaunchError, TaskberthError
from taskberth.machine.machine import Machine
from taskberth.machine.slurm_client import SlurmError, ask_slurm
from taskberth.runs import events
from taskberth.runs.usage import Usage
from taskberth.runtimes.base import Exit, Interrupted, Launch, Owner, Process, TimedOut
from taskberth.runtimes.choice import open_runtime
from taskberth.settings import Settings
from taskberth.slurm import leftovers, relay
from taskberth.slurm.controller import cancel_all_command
from taskberth.slurm.mailbox import (
    HEARTBEAT,
    NEWS,
    ORDER,
    SIGNAL,
    STREAMS,
    Ended,
    Failure,
    Mailbox,
    Order,
    Started,
    pauses,
)
from taskberth.units import counted
from taskberth.usage.sampler import Sampler

# So long with no heartbeat, the run's machine is down; with no order, the run is stopped.
_PATIENCE_SECONDS = 300.0
_LOOKS = 10  # at the heartbeat, within that time
_MOST_GRACE_SECONDS = 20.0  # Slurm kills this process, but no daemon's container, after 30


class Agent:
    def __init__(self, folder: Path, patience_seconds: float = _PATIENCE_SECONDS) -> None:
        self._box, self._news = Mailbox(folder), Mailbox(folder.parent / NEWS)
        self._run, self._patience_seconds = folder.parent.name, patience_seconds
        self._machine, self._usage = Machine(Settings()), Usage()
        self._warnings: list[str] = []
        self.signals: set[int] = set()  # from Slurm
        self._stop, self._over = threading.Event(), threading.Event()
        self._process: Process | None = None
        self._beat, self._looked_at = b"", time.monotonic()
        self._looks = self._silent_looks = 0

    def serve(self, gpus: int) -> None:
        """Raises OSError if the mailbox cannot be reached at all."""
        name = self._box.path.name
        self._box.names()
        self._news.put(f"{name}.started", _look_around(self._machine, gpus))
        with contextlib.suppress(OSError):  # the job was dismissed
            if not (order := self._await_order()):
                (self._news.path / f"{name}.started").unlink()
                return
            end: Exit | Interrupted | Failure
            try:
                end = self._carry_out(order)
            except TaskberthError as error:
                end = Failure.of(error)
            except OSError as error:
                end = Failure.of(LaunchError(f"cannot start the task: {error}"))
            self._news.put(
                f"{name}.ended",
                Ended(end, self._usage, tuple(self._warnings), frozenset(self.signals)),
            )

    def _await_order(self) -> Order | None:
        for pause in pauses():
            if ORDER in self._box.names():
                order: Order = self._box.take(ORDER)
                return order
            # With a silent run, it stays until it has cancelled that run's other jobs.
            if self._must_stop() or self._looks > _LOOKS + 1:
                break
            time.sleep(pause)
        return None

    def _carry_out(self, order: Order) -> Exit | Interrupted:
        _check_shared(order.launch)
        threading.Thread(target=self._follow_orders, args=(order.settings,), daemon=True).start()
        owner = Owner(self._run, leftovers.own_mark(), None)
        with contextlib.ExitStack() as stack:
            runtime = open_runtime(
                order.runtime, order.settings, owner, False, self._note, self._stop
            )
            stack.callback(runtime.close, thorough=True)
            leftovers.clear(runtime)
            if order.image:
                runtime.fetch(order.image)
            launch = self._with_streams(order, stack)
            if self._stop.is_set():
                return Interrupted("it was stopped as it started")
            self._process = runtime.start(launch, order.image, order.allotment)
            cards = self._machine.cards[:count] if (count := len(order.allotment.cards)) else ()
            with Sampler(self._machine).measuring(self._process, cards) as measurement:
                end = self._process.wait()
            self._usage = measurement.usage
        self._over.set()
        assert not isinstance(end, TimedOut)
        return end

    def _with_streams(self, order: Order, stack: contextlib.ExitStack) -> Launch:
        """Leaving `stack` closes them, and waits until all output is sent."""
        descriptors = []
        for name, path in zip(STREAMS, order.stream_paths, strict=False):
            if path:
                descriptor = os.open(
                    path, os.O_RDONLY if name == "stdin" else os.O_WRONLY | os.O_APPEND
                )
            elif name == "stdin":
                descriptor, ours = os.pipe()
                relay.in_thread(partial(relay.receive, self._box, name, ours, self._over), ours)
            else:
                ours, descriptor = os.pipe()
                work = partial(relay.send, ours, self._box, name, self._over)
                stack.callback(relay.in_thread(work, ours).join)
            stack.callback(os.close, descriptor)
            descriptors.append(descriptor)
        if not descriptors:
            return order.launch
        return msgspec.structs.replace(order.launch, streams=tuple(descriptors))

    def _follow_orders(self, settings: Settings) -> None:
        """Pass the run's signals on, and stop the command if Slurm says so or the run is gone."""
        for pause in pauses():
            if self._over.wait(min(pause, 0.25)):
                return
            try:
                names = sorted(name for name in self._box.names() if name.startswith(SIGNAL))
                for name in names if self._process else ():
                    self._signal(self._box.take(name))
                if self._must_stop():
                    break
            except OSError:
                if not self._box.path.exists():
                    break
        self._stop.set()
        while not (self._process or self._over.wait(0.01)):
            pass
        self._signal(signal.SIGTERM)
        if not self._over.wait(min(settings.stop_grace, _MOST_GRACE_SECONDS)):
            self._signal(signal.SIGKILL)
            self._over.set()

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.signal(number)

    def _must_stop(self) -> bool:
        return signal.SIGTERM in self.signals or self._run_is_gone()

    def _run_is_gone(self) -> bool:
        """By whether its heartbeat changes, since clocks differ among machines."""
        now, gap = time.monotonic(), self._patience_seconds / _LOOKS
        if now - self._looked_at < gap:
            return False
        # Looks are counted, not time: a file server that stalls stops the heartbeat and us alike.
        self._looked_at = now
        self._looks += 1
        self._silent_looks += 1
        with contextlib.suppress(OSError):
            if (beat := (self._box.path.parent / HEARTBEAT).read_bytes()) != self._beat:
                self._beat, self._silent_looks = beat, 0
        if self._silent_looks < _LOOKS:
            return False
        with contextlib.suppress(SlurmError):
            ask_slurm(*cancel_all_command(self._run))
        return True

    def _note(self, event: events.Event) -> None:
        if isinstance(event, events.Notice) and event.level == "warning":
            self._warnings.append(event.text)


def _look_around(machine: Machine, gpus: int) -> Started:
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    if not gpus:
        return Started(node)
    try:
        if len(machine.cards) < gpus:
            raise GpuFault(
                f"Slurm gave {counted(gpus, 'GPU')}, but NVML shows {len(machine.cards)} with "
                f"CUDA_VISIBLE_DEVICES={machine.visible_devices}. Check the node with nvidia-smi"
            )
        return Started(node, tuple(machine.cards[:gpus]), machine.nvml.cuda_version)
    except TaskberthError as error:
        return Started(node, failure=Failure.of(error))


def _check_shared(launch: Launch) -> None:
    paths = [launch.capture.folder if launch.capture else launch.workdir]
    for path in (*paths, *(mount.source for mount in launch.mounts)):
        if not os.path.lexists(path):
            with contextlib.suppress(OSError):  # it may only be new to this node's NFS client
                os.listdir(os.path.dirname(path))
            if not os.path.lexists(path):
                raise LaunchError(
                    f"{path} is not on this node. Keep inputs and the run's folder on a file "
                    "system that the nodes share"
                )


def main(folder: str, gpus: str) -> None:
    agent = Agent(Path(folder))
    # Slurm sends SIGCONT to all of a job's processes before it sends any of them SIGTERM.
    for number in (signal.SIGCONT, signal.SIGTERM):
        signal.signal(number, lambda number, _: agent.signals.add(number))
    os.chdir("/")
    # That of the login node. Rootless Podman refuses to start if it is not there.
    if not os.path.isdir(os.environ.get("XDG_RUNTIME_DIR", "/")):
        del os.environ["XDG_RUNTIME_DIR"]
    try:
        agent.serve(int(gpus))
    except OSError as error:
        sys.exit(f"cannot use {folder}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
