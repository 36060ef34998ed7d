"""One command in the current folder, under the same fallback as a workflow's task."""

import codecs
import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from taskberth.attempts import run_attempts
from taskberth.capacity.plan import Shape
from taskberth.errors import Cancelled, UsageError
from taskberth.executor import Call, Task
from taskberth.reservation import Request, one_call_run
from taskberth.run import Listener, Run
from taskberth.runtimes.base import Launch, Mount
from taskberth.runtimes.supervisor import OutOfMemory
from taskberth.settings import Settings
lazy from taskberth.command_cache import CommandCache

_FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


class Command(msgspec.Struct, frozen=True):
    argv: Sequence[str]
    request: Request = Request()
    image: str | None = None
    env: Mapping[str, str] = {}
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()  # with any, the command uses the cache
    as_image_user: bool = False


class CommandResult(msgspec.Struct, frozen=True):
    exit_code: int  # 128 + N after signal N
    resource_type: str | None = None  # None if it did not run
    cached: bool = False
    interrupted: bool = False  # this process got SIGINT, with `forward_signals`


class _Unsuccessful(Exception):
    """Carries a result out through the run, so that the run is recorded as failed."""

    def __init__(self, result: CommandResult) -> None:
        super().__init__(f"exited with code {result.exit_code}")
        self.result = result


def run_command(
    command: Command,
    *,
    settings: Settings | None = None,
    listener: Listener | None = None,
    forward_signals: bool = False,
) -> CommandResult:
    """Run it with this process's streams. Raises NoProfileAvailable if the waits run out.

    `forward_signals` needs the main thread. Then a signal goes to the command, or ends its wait.
    """
    folder = _checked_folder(command)
    name = os.path.basename(command.argv[0])
    received: list[int] = []
    try:
        settings = settings or Settings.load()
        # A lone command that succeeds is a run that succeeds, which on-failure would never store.
        settings = msgspec.structs.replace(
            settings, cache_behavior=settings.cache_behavior or "always"
        )
        with one_call_run(name, settings, listener) as run, contextlib.ExitStack() as stack:
            if forward_signals:
                stack.enter_context(_forwarding_signals(run, received))
            profiles = command.request.profiles(run.machine)
            task = Task(
                name=name, call=name, profiles=profiles, image=command.image, env=command.env
            )
            result = _run_call(run, stack.enter_context(Call(run, task)), command, folder)
            if result.exit_code:
                raise _Unsuccessful(result)
    except _Unsuccessful as failure:
        result = failure.result
    except Cancelled:
        result = CommandResult(128 + received[0])
    return msgspec.structs.replace(result, interrupted=signal.SIGINT in received)


def _checked_folder(command: Command) -> str:
    """The folder to run in. Refuses what cannot work, before any wait."""
    if not command.argv or isinstance(command.argv, str) or not command.argv[0]:
        raise UsageError("give the command as a list of words, as in: exec -- python train.py")
    if command.image == "":
        raise UsageError("the image's name is empty; give one, or leave it out to run on the host")
    for path in command.inputs:
        if not os.path.exists(path):
            raise UsageError(f"the input {path} does not exist; check the path")
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UsageError("the current folder has been deleted; change to another") from None


def _is_saved_for_windows(program: str) -> bool:
    """The kernel's own word for such a script is "No such file", or "Exec format error"."""
    with contextlib.suppress(OSError):
        if "/" in program and os.path.isfile(program):
            with open(program, "rb") as script:
                line = script.readline(256)
            has_crlf = line.startswith(b"#!") and line.endswith(b"\r\n")
            return has_crlf or line.startswith(codecs.BOM_UTF8 + b"#!")
    return False


def _run_call(run: Run, call: Call, command: Command, folder: str) -> CommandResult:
    if call.image and folder == "/":
        raise UsageError("the current folder is /, which no image can mount; change to another")
    if _is_saved_for_windows(script := command.argv[0]):
        run.warn(f"the #! line of {script} has a CRLF ending or a BOM. Mend it with dos2unix")
    outside = {path for name in command.inputs if (path := _outside(name, folder))}
    launch = Launch(
        argv=command.argv,
        workdir=folder,
        mounts=[Mount(folder, folder, writable=True), *(Mount(p, p) for p in sorted(outside))],
        # The image may have no home for the caller's user id.
        env={"HOME": "/tmp"} if call.image and not command.as_image_user else {},
        as_caller=not command.as_image_user,
    )
    if not command.outputs or run.settings.no_cache:
        return _launch(run, call, launch)
    with CommandCache(call, command, folder) as cache:
        if cache.restore():
            return CommandResult(0, cached=True)
        with cache.recording() as streams:
            result = _launch(run, call, msgspec.structs.replace(launch, streams=streams))
        if not result.exit_code and not run.supervisor.has_forwarded:
            cache.store()
        return result


def _launch(run: Run, call: Call, launch: Launch) -> CommandResult:
    @contextlib.contextmanager
    def starting(shape: Shape) -> Iterator[Launch]:
        with run.supervisor.starting():
            yield launch

    outcome = run_attempts(call, starting)
    if isinstance(outcome, OutOfMemory):
        run.warn(f"{call.task.name} {outcome}. Raise --memory")
    assert call.grant
    return CommandResult(outcome.code, call.grant.shape.resource_type)


def _outside(path: str, folder: str) -> str | None:
    """Where an input has to be mounted, if the folder does not hold it or only links to it."""
    places = os.path.abspath(path), os.path.realpath(path)
    return next((place for place in places if not is_within(place, folder)), None)


def is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


@contextlib.contextmanager
def _forwarding_signals(run: Run, received: list[int]) -> Iterator[None]:
    def deliver(number: int) -> None:
        if not run.supervisor.forward(number):
            run.cancel()

    def handle(number: int, frame: object) -> None:
        received.append(number)
        # On a thread, as this one may have been interrupted while it held a lock.
        threading.Thread(target=deliver, args=(number,), daemon=True).start()

    with contextlib.ExitStack() as undo:
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                undo.callback(signal.signal, number, signal.signal(number, handle))
        yield
