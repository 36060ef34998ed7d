"""miniwdl's container backend. It keeps the task's folder; `calls` does the rest."""

import logging
import os
import shlex
from collections.abc import Callable, Iterable

from WDL import Value
from WDL.runtime.config import Loader
from WDL.runtime.task_container import TaskContainer

lazy from taskberth_wdl.calls import WdlCall
lazy from taskberth_wdl.runtime_section import CODES_ALIAS, OUR_KEYS

_NO_LIMIT = {"cpu": 2**31, "mem_bytes": 2**62}  # the executor fits sizes to the machine


class TaskberthContainer(TaskContainer):
    @classmethod
    def global_init(cls, cfg: Loader, logger: logging.Logger) -> None:
        pass

    @classmethod
    def detect_resource_limits(cls, cfg: Loader, logger: logging.Logger) -> dict[str, int]:
        return _NO_LIMIT

    def __init__(self, cfg: Loader, run_id: str, host_dir: str) -> None:
        self.taskberth_call = WdlCall(cfg, self)
        self.on_host = self.taskberth_call.wdl_run.run.settings.runtime == "host"
        self.runtime_section: dict[str, Value.Base] = {}
        self._staged: set[str] = set()
        self._has_copies = False
        super().__init__(cfg, run_id, host_dir)
        if self.on_host:
            self.container_dir = host_dir
            if shlex.quote(host_dir) != host_dir:  # commands rarely quote the paths they are given
                self.container_dir = f"{self.taskberth_call.wdl_run.temporary_folder()}/task"
                os.symlink(host_dir, self.container_dir)

    def add_paths(self, host_paths: Iterable[str]) -> None:
        # miniwdl passes a set, whose order would decide where files of the same name are put.
        super().add_paths(sorted(host_paths))

    def process_runtime(self, logger: logging.Logger, runtime_eval: dict[str, Value.Base]) -> None:
        self.runtime_section = runtime_eval
        theirs = {k: v for k, v in runtime_eval.items() if k not in OUR_KEYS}
        if codes := runtime_eval.get(CODES_ALIAS):
            if isinstance(codes, Value.Boolean):
                codes = Value.String("*") if codes.value else Value.Int(0)
            theirs.setdefault("returnCodes", codes)
        super().process_runtime(logger, theirs)
        # miniwdl warns of each key that is not among these.
        self.runtime_values.update({k: str(v) for k, v in runtime_eval.items() if k in OUR_KEYS})
        self.runtime_values["cpu"] = 1  # until a profile is reserved

    def stage_inputs(self, logger: logging.Logger, copy: bool) -> None:
        """Copy the inputs not yet staged, or make their mount points (on the host, links)."""
        everything = self.input_path_map
        new = {
            source: target for source, target in everything.items() if source not in self._staged
        }
        self._staged.update(new)
        if copy:
            self._has_copies, self.input_path_map = True, new
            try:
                super().copy_input_files(logger)
            finally:
                self.input_path_map = everything
            return
        for source, target in new.items():
            path = self.host_work_path(target)
            if self.on_host:
                os.makedirs(os.path.dirname(path.rstrip("/")), exist_ok=True)
                os.symlink(source.rstrip("/"), path.rstrip("/"))
            else:
                self.touch_mount_point(path)

    def copy_input_files(self, logger: logging.Logger) -> None:
        self.stage_inputs(logger, copy=True)

    def host_path(self, container_path: str, inputs_only: bool = False) -> str | None:
        """miniwdl would give the original of an input whose copy the task has changed."""
        inside = container_path.removeprefix(f"{self.container_dir}/work/")
        is_output_file = not (inputs_only or container_path.endswith("/"))
        if self._has_copies and is_output_file and (copy := super().host_path(inside)):
            return copy
        return super().host_path(container_path, inputs_only)

    def host_work_dir(self) -> str:
        # On the host the command names this very path, so every attempt must have the same.
        attempt = "" if self.on_host or self.try_counter == 1 else self.try_counter
        return f"{self.host_dir}/work{attempt}"

    def reset(self, logger: logging.Logger) -> None:
        if self.on_host and os.path.exists(work := self.host_work_dir()):
            os.rename(work, f"{work}.attempt{self.try_counter}")
        super().reset(logger)
        self._staged.clear()
        self.taskberth_call.next_attempt()

    def _run(self, logger: logging.Logger, terminating: Callable[[], bool], command: str) -> int:
        return self.taskberth_call.launch(command)
