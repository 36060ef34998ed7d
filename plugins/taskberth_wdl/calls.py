"""One WDL call, translated into the executor's steps."""

import contextlib
import os
import shlex
import threading
from collections.abc import Callable, Iterator

from WDL import Error, Value
from WDL.runtime import CommandFailed
from WDL.runtime import Interrupted as MiniwdlInterrupted
from WDL.runtime.config import Loader

from taskberth.plugin_api import (
    MIB,
    Call,
    Capture,
    Exited,
    Interrupted,
    Launch,
    Mount,
    Outcome,
    OutOfMemory,
    Retries,
    Shape,
    Task,
    TaskberthError,
    UsageError,
)
from taskberth_wdl import runtime_section
from taskberth_wdl.failures import PastRetries, as_miniwdl_errors
from taskberth_wdl.identity import CallIdentity, why_not_cached
from taskberth_wdl.miniwdl_private import VERBOSE_LEVEL, Evaluated, Values
from taskberth_wdl.stored_outputs import decode_outputs, encode_outputs
from taskberth_wdl.wdl_run import open_runs
lazy from taskberth_wdl.container import TaskberthContainer


class WdlCall:
    _call: Call
    _evaluated: Evaluated

    def __init__(self, cfg: Loader, container: TaskberthContainer) -> None:
        if cfg not in open_runs:
            raise Error.RuntimeError(
                "the taskberth backend needs its task and workflow plugins; allow "
                "taskberth_wdl.* under [plugins] in miniwdl's configuration"
            )
        self.wdl_run, self._cfg, self._container = open_runs[cfg], cfg, container
        self._identity: CallIdentity | None = None
        self._hit: Values | None = None
        self._outcome: Outcome | None = None

    def run_attempts(self, evaluated: Evaluated, attempts: Callable[[], object]) -> bool:
        self._evaluated, container = evaluated, self._container
        with as_miniwdl_errors(), Call(self.wdl_run.run, self._task()) as self._call:
            self._look_up()
            if self._hit is not None:
                return False
            container.runtime_values.setdefault("preemptible", Retries.USUAL_INTERRUPTIONS)
            self._stage_inputs()
            # From WDL 1.2 a command can read its grant. Else the wait can come once it is written.
            if container.task_runtime_info_struct or not self._call.gains_by_early_launch:
                self._show_grant(self._call.reserve().shape)
            attempts()
        return True

    def next_attempt(self) -> None:
        self._stage_inputs()
        if self._call.grant:
            self._show_grant(self._call.next_attempt(self._outcome).shape)

    def launch(self, command: str) -> int:
        container = self._container
        self._outcome = None
        try:
            launch = self._prepare(command)
            if not self._call.grant:
                self._show_grant(self._call.reserve(launch).shape)
            with container.task_running_context(), self._showing_stderr():
                outcome = self._outcome = self._call.launch(launch, container.success_exit_code)
        except TaskberthError as error:
            raise PastRetries(error) from None
        if isinstance(outcome, Interrupted):
            raise MiniwdlInterrupted(f"{self._call.task.call} {outcome}")
        assert isinstance(outcome, Exited | OutOfMemory)
        if isinstance(outcome, OutOfMemory):
            cause = f"{outcome}. Raise its memory, or set maxRetries, which doubles it each time"
        elif not container.success_exit_code(outcome.code) and _is_full(container.host_dir):
            cause = f"{outcome}, and the disk of {container.host_dir} is full. Free some space"
        else:
            return outcome.code
        message = f"{self._call.task.call} {cause}"
        streams = container.host_stderr_txt(), container.host_stdout_txt()
        raise CommandFailed(outcome.code, *streams, message, more_info={"message": message})

    def outputs(self, evaluate: Callable[[], Values]) -> Values:
        if self._hit is not None:
            return self._hit
        outputs = evaluate()
        if self._identity and self.wdl_run.writes_cache:
            if self._identity.missed_a_source_file():
                self._call.not_cached("which files it reads depends on the profile that it gets")
                return outputs
            paths, values = encode_outputs(outputs, self._container, self._identity.input_paths)
            deletes_work = self._cfg["file_io"]["delete_work"].lower() in ("success", "always")
            with as_miniwdl_errors():
                self._call.store(paths, values, at_once=deletes_work)
        return outputs

    def _task(self) -> Task:
        evaluated, container = self._evaluated, self._container
        if "inlineDockerfile" in container.runtime_values:
            raise UsageError("inlineDockerfile is not supported; build the image, and name it")
        if not (image := container.runtime_values.get("docker")) and not container.on_host:
            raise UsageError(f"task {evaluated.task.name} has no image; name one in `docker`")
        profiles, timeout, warnings = runtime_section.read_now(
            evaluated, container.runtime_section, self._cfg, self.wdl_run.run.settings.local_types
        )
        for warning in warnings:
            self.wdl_run.run.warn(warning.unlabelled)
        derived = self._derived_env()
        env = {**container.runtime_values["env"], **self.wdl_run.env}
        return Task(
            name=evaluated.task.name,
            call=".".join(self._call_names()),
            profiles=profiles,
            image=image,
            env={name: value for name, value in env.items() if name not in derived},
            timeout_seconds=timeout,
            queued_seconds=self.wdl_run.queue.queued_seconds(),
        )

    def _call_names(self) -> list[str]:
        """Such as ["sub-1", "align-3"]. miniwdl's logger is the only one that knows the nesting."""
        parts = f"{self._evaluated.logger.name}.".replace(".t:", ".w:").split(".w:call-")[1:]
        return [part.rstrip(".") for part in parts] or [self._container.run_id]

    def _derived_env(self) -> dict[str, str]:
        """Variables that may hold this run's paths. The key has what they are made from instead."""
        task, env = self._evaluated.task, self._container.runtime_values["env"]
        declarations = (*(task.inputs or ()), *task.postinputs)
        names = [decl.name for decl in declarations if decl.decor.get("env")]
        if env.get("TMPDIR", "").startswith(f"{self._container.container_dir}/work/"):
            names.append("TMPDIR")
        return {name: env[name] for name in names}

    def _look_up(self) -> None:
        wdl_run, container, task = self.wdl_run, self._container, self._evaluated.task
        if not (wdl_run.reads_cache or wdl_run.writes_cache) or container.run_id.startswith(
            "download-"
        ):
            return
        if reason := why_not_cached(task):
            self._call.not_cached(reason)
            return
        how_run = {
            "writable inputs": self._copies_inputs(),
            "network": self._network(),
            "variables": sorted(self._derived_env()),
        }
        self._identity = identity = CallIdentity(
            self._evaluated, container, how_run, wdl_run.definitions
        )
        if not wdl_run.reads_cache:
            self._call.store_only(identity.identity)
            return
        self._hit = self._call.lookup(
            identity.identity,
            container.host_dir,
            lambda stored: decode_outputs(stored, task, container.host_dir, identity.input_paths),
        )

    def _show_grant(self, shape: Shape) -> None:
        """In miniwdl's status line, and in WDL 1.2's `task` variable."""
        container, memory = self._container, shape.memory_mib * MIB
        container.runtime_values.update(cpu=shape.cpus, memory_reservation=memory)
        if info := container.task_runtime_info_struct:
            models: list[Value.Base] = [Value.String(model) for model in shape.card_models]
            container.update_task_runtime_info_struct(
                cpu=Value.Float(float(shape.cpus)),
                memory=Value.Int(memory),
                gpu=Value.Array(info.value["name"].type, models),
            )

    def _copies_inputs(self) -> bool:
        listed = self._cfg.get_list("file_io", "copy_input_files_for")
        name = self._evaluated.task.name
        if self.wdl_run.run.settings.for_task(name).writable_inputs:
            return True
        return self._cfg.get_bool("file_io", "copy_input_files") or name in listed

    def _stage_inputs(self) -> None:
        self._container.stage_inputs(self._evaluated.logger, self._copies_inputs())

    def _network(self) -> str | None:
        network: str | None = self._container.runtime_values.get("docker_network")
        if network and network not in self._cfg.get_list("docker_swarm", "allow_networks"):
            text = f"docker_network {network} is ignored, as [docker_swarm] allow_networks lacks it"
            self.wdl_run.run.warn(text)
            return None
        return network

    def _prepare(self, command: str) -> Launch:
        container, cfg = self._container, self._cfg
        here, inside = container.host_dir, container.container_dir
        self._stage_inputs()  # those that the command's own write_* calls have added
        with open(f"{here}/command", "w", encoding="utf-8", errors="surrogateescape") as script:
            os.fchmod(script.fileno(), 0o644)
            script.write(command)
        mounts = [
            Mount(f"{here}/command", f"{inside}/command"),
            Mount(container.host_work_dir(), f"{inside}/work", writable=True),
        ]
        if not self._copies_inputs():
            inputs = container.input_path_map.items()
            mounts += [Mount(source.rstrip("/"), target.rstrip("/")) for source, target in inputs]
        return Launch(
            argv=[*shlex.split(cfg["task_runtime"]["command_shell"]), f"{inside}/command"],
            workdir=f"{inside}/work",
            mounts=mounts,
            env=self._derived_env(),
            capture=Capture(
                container.host_stdout_txt(),
                container.host_stderr_txt(),
                container.host_work_dir(),
                here,
            ),
            as_caller=cfg["task_runtime"].get_bool("as_user"),
            network=self._network(),
            privileged=bool(container.runtime_values.get("privileged")),
        )

    @contextlib.contextmanager
    def _showing_stderr(self) -> Iterator[None]:
        logger = self._evaluated.logger
        if not logger.isEnabledFor(VERBOSE_LEVEL):
            yield
            return
        done = threading.Event()

        def follow() -> None:
            with self._container.poll_stderr_context(logger) as poll:
                while not done.wait(0.5):
                    poll()

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()


def _is_full(folder: str) -> bool:
    disk = os.statvfs(folder)
    return bool(disk.f_blocks) and disk.f_bavail * disk.f_frsize < MIB
