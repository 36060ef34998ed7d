"""miniwdl's task, workflow and cache plugins. Under another backend they pass all through."""

import contextlib
import logging
from collections.abc import Generator
from typing import Any

from WDL import Env, Tree, Type, Value
from WDL.runtime.cache import CallCache
from WDL.runtime.config import Loader

lazy from taskberth_wdl.wdl_run import opened

BACKEND = "taskberth"

_Plugin = Generator[dict[str, Any], dict[str, Any]]


def task_plugin(
    cfg: Loader,
    logger: logging.Logger,
    run_ids: list[str],
    run_dir: str,
    task: Tree.Task,
    **sent: Any,
) -> _Plugin:
    return _around(cfg, logger, run_ids, task, sent)


def workflow_plugin(
    cfg: Loader,
    logger: logging.Logger,
    run_ids: list[str],
    run_dir: str,
    workflow: Tree.Workflow,
    **sent: Any,
) -> _Plugin:
    return _around(cfg, logger, run_ids, workflow, sent)


def _around(
    cfg: Loader,
    logger: logging.Logger,
    run_ids: list[str],
    target: Tree.Task | Tree.Workflow,
    sent: dict[str, Any],
) -> _Plugin:
    """Holds a taskberth run open around the outermost workflow or task."""
    with contextlib.ExitStack() as stack:
        if len(run_ids) == 1 and cfg["scheduler"]["container_backend"] == BACKEND:
            stack.enter_context(opened(cfg, logger, target, sent["inputs"]))
        while "outputs" not in sent:
            sent = yield sent
    yield sent


class TaskberthCallCache(CallCache):
    """Choosing this backend turns taskberth's cache on, which `calls` consults.

    miniwdl asks here before it has evaluated anything, and by the paths of inputs, so its own
    lookups all miss. Its cache of downloads works as ever.
    """

    def __init__(self, cfg: Loader, logger: logging.Logger) -> None:
        if cfg["scheduler"]["container_backend"] != BACKEND:
            logger.warning(
                "no calls are cached: [call_cache] backend = taskberth needs "
                "[scheduler] container_backend = taskberth"
            )
        super().__init__(cfg, logger)

    def get(
        self, key: str, inputs: Env.Bindings[Value.Base], output_types: Env.Bindings[Type.Base]
    ) -> None:
        return None

    def put(self, key: str, outputs: Env.Bindings[Value.Base], *args: Any, **kwargs: Any) -> None:
        return None
