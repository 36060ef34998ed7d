"""The taskberth run that stands behind one miniwdl run."""

import contextlib
import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
from WDL import Tree
from WDL.runtime import Terminated
from WDL.runtime.config import Loader
from WDL.runtime.task_container import TaskContainer

from taskberth.plugin_api import (
    Finding,
    LaunchError,
    Listener,
    PlainProgress,
    Run,
    Settings,
    TaskQueue,
    refuse_if_hopeless,
)
from taskberth_wdl import miniwdl_private
from taskberth_wdl.failures import as_miniwdl_errors
from taskberth_wdl.hooks import BACKEND
from taskberth_wdl.reachable import task_requests

_SIGNAL_POLL_SECONDS = 0.1  # miniwdl's signal handlers only set a flag


class Chosen(NamedTuple):
    settings: Settings
    listener: Listener
    env: Mapping[str, str]  # for every task
    gaps: Sequence[Finding] = ()  # in the inputs


# By miniwdl's configuration object, which is all that its hooks have in common.
chosen: WeakKeyDictionary[Loader, Chosen] = WeakKeyDictionary()
open_runs: dict[Loader, WdlRun] = {}


class WdlRun:
    def __init__(
        self, cfg: Loader, run: Run, env: Mapping[str, str], cleanup: contextlib.ExitStack
    ) -> None:
        self.run, self.env = run, env
        self.queue = TaskQueue(run.scheduler.most_tasks, lambda: Terminated(quiet=True))
        self.reads_cache = not run.settings.no_cache and cfg.get_bool("call_cache", "get")
        self.writes_cache = not run.settings.no_cache and cfg.get_bool("call_cache", "put")
        self.definitions: dict[int, Any] = {}  # by the id of the task
        self._cleanup = cleanup

    def temporary_folder(self) -> str:
        """One that the tasks can reach."""
        settings, parent = self.run.settings, None
        try:
            if settings.scheduler == "slurm":
                parent = settings.slurm.shared_folder(settings.state_folder)
                parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix="taskberth-", dir=parent)
        except OSError as error:
            remedy = "Set folder under [slurm] in the settings" if parent else "Set TMPDIR"
            with as_miniwdl_errors():
                raise LaunchError(
                    f"cannot make {error.filename}: {error.strerror}. {remedy}"
                ) from None
        return self._cleanup.enter_context(folder)


@contextlib.contextmanager
def opened(
    cfg: Loader,
    logger: logging.Logger,
    target: Tree.Task | Tree.Workflow,
    inputs: miniwdl_private.Values,
) -> Iterator[None]:
    """Check every reachable task, and keep a run open until all that it started has ended."""
    if cfg in open_runs:  # a download, which miniwdl runs as if it were the outermost task
        yield
        return
    miniwdl_private.install(_call_of, _submit, _localize)
    with as_miniwdl_errors(), contextlib.ExitStack() as cleanup:
        settings, listener, env, gaps = chosen.get(cfg) or _chosen_by_miniwdl(cfg, logger)
        run = Run(target.name, settings, listener, many_calls=isinstance(target, Tree.Workflow))
        cleanup.push(lambda kind, error, traceback: run.close("failed" if error else "succeeded"))
        wdl_run = open_runs[cfg] = WdlRun(cfg, run, env, cleanup)
        cleanup.callback(open_runs.pop, cfg)
        cleanup.enter_context(_cancelling_on_signal(run, logger))
        cleanup.callback(wdl_run.queue.close)
        miniwdl_private.accept_schemes(cfg, run.uris.schemes)
        requests = task_requests(target, inputs, settings.local_types)
        for warning in refuse_if_hopeless(requests, run.machine, gaps):
            run.warn(warning.unlabelled)
        try:
            yield
        except BaseException:
            run.stop_calls(running_too=cfg["scheduler"].get_bool("fail_fast"))
            raise


def _chosen_by_miniwdl(cfg: Loader, logger: logging.Logger) -> Chosen:
    def log(line: str, is_warning: bool) -> None:
        level = logging.WARNING if is_warning else miniwdl_private.NOTICE_LEVEL
        logger.getChild("taskberth").log(level, "%s", line.removeprefix("warning: "))

    settings = Settings.load()
    if cfg["call_cache"]["backend"] != BACKEND:
        settings = msgspec.structs.replace(settings, no_cache=True)
    return Chosen(settings, PlainProgress(log), {})


@contextlib.contextmanager
def _cancelling_on_signal(run: Run, logger: logging.Logger) -> Iterator[None]:
    done = threading.Event()

    def watch(terminating: Callable[[], bool]) -> None:
        while not done.wait(_SIGNAL_POLL_SECONDS) and not terminating():
            pass
        if terminating():
            run.cancel()

    with miniwdl_private.termination_flag(logger) as terminating:
        watcher = threading.Thread(target=watch, args=(terminating,), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _call_of(container: TaskContainer) -> miniwdl_private.Hooked | None:
    return getattr(container, "taskberth_call", None)


def _submit(cfg: Loader, name: str, job: Callable[[], Any]) -> Future[Any] | None:
    wdl_run = open_runs.get(cfg)
    if not wdl_run or cfg["scheduler"].get_int("task_concurrency"):  # the user's own bound holds
        return None
    return wdl_run.queue.submit(name, job)


def _localize(cfg: Loader, uri: str, directory: bool) -> str | None:
    if not (wdl_run := open_runs.get(cfg)) or not wdl_run.run.uris.handles(uri):
        return None
    with as_miniwdl_errors():
        return wdl_run.run.localize(uri.rstrip("/") if directory else uri, directory)
