"""One attempt's files: put in place by cwltool's own routines, and collected afterwards."""

import contextlib
import csv
import os
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from cwltool.context import RuntimeContext
from cwltool.errors import WorkflowException
from cwltool.job import ContainerCommandLineJob, JobBase, relink_initialworkdir
from cwltool.pathmapper import MapperEnt, PathMapper
from cwltool.process import stage_files

from taskberth.plugin_api import Capture, Launch, Mount, last_lines
from taskberth_cwl import cwltool_private
from taskberth_cwl.documents import Document, files_in, is_local, local_path, plain
from taskberth_cwl.log import logger


class Attempt:
    def __init__(self, job: JobBase, context: RuntimeContext, copies_inputs: bool) -> None:
        self.job, self._context, self._copies_inputs = job, context, copies_inputs
        self._mounts: list[Mount] = []
        self._secret_files: list[str] = []
        assert job.stagedir
        self._stagedir = job.stagedir

    def set_up(self) -> None:
        if not self.job.command_line:
            raise WorkflowException("its command line is empty; give it a baseCommand or arguments")
        if self.job.inplace_update and not all(map(is_local, files_in(self.job.builder.job))):
            self.job.inplace_update = False  # it would change a download, or a mapped folder
        cwltool_private.set_up(self.job, self._context)
        assert self.job.generatemapper
        for _, entry in self.job.generatemapper.items():
            # cwltool would take the rest for an absolute path on the host, and replace that.
            if entry.target.startswith(f"{self.job.builder.outdir}//"):
                raise WorkflowException(f"it puts a file at {entry.target}; remove a slash")

    def stage(self, copies_from: Attempt | None = None) -> None:
        """Slow where the tool asks for writable copies, unless an unused attempt has made them."""
        mapper = self.job.generatemapper
        assert mapper
        taken = self._take_copies(copies_from) if copies_from else {}
        for key, entry in taken.items():
            mapper.update(key, entry.resolved, entry.target, entry.type, stage=False)
        self._stage()
        for key, entry in taken.items():
            mapper.update(key, entry.resolved, entry.target, entry.type, stage=True)

    def _take_copies(self, unused: Attempt) -> dict[str, MapperEnt]:
        theirs, taken = unused._writable_copies(), {}
        for copy, key in self._writable_copies().items():
            if copy in theirs:
                assert self.job.generatemapper
                name = copy[1]
                os.makedirs(os.path.dirname(self.job.outdir + name), exist_ok=True)
                os.rename(unused.job.outdir + name, self.job.outdir + name)
                taken[key] = self.job.generatemapper.mapper(key)
        return taken

    def _writable_copies(self) -> dict[tuple[str, str], str]:
        """The mapper's keys, by source and name, of the copies that no other entry touches."""
        job = self.job
        assert job.generatemapper
        staged = {key: entry for key, entry in job.generatemapper.items() if entry.staged}
        targets = [PurePath(entry.target) for entry in staged.values()]
        uses = Counter(path for target in targets for path in (target, *target.parents))
        occupied = set(targets)
        return {
            (entry.resolved, self._on_host(entry.target).removeprefix(job.outdir)): key
            for (key, entry), target in zip(staged.items(), targets, strict=True)
            if entry.type in ("WritableFile", "WritableDirectory") and not job.inplace_update
            if self._is_in_outdir(entry.target)
            if uses[target] == 1 and occupied.isdisjoint(target.parents)
        }

    def _stage(self) -> None:
        job, secrets = self.job, self._context.secret_store
        assert job.generatemapper
        self._secret_files = [
            self._on_host(entry.target)
            for _, entry in job.generatemapper.items()
            if secrets and entry.type == "CreateFile" and secrets.has_secret(entry.resolved)
            if self._is_in_outdir(entry.target)
        ]
        if isinstance(job, ContainerCommandLineJob):
            self._mounts = self._stage_for_container(job)
            return
        for _, entry in job.generatemapper.items():
            if entry.staged and not self._is_in_outdir(entry.target):
                raise WorkflowException(
                    f"it puts a file at {entry.target}, outside its folder. Run it in a container"
                )
        if self._copies_inputs:
            self._copy_inputs(self._stagedir)
        stage_files(job.pathmapper, ignore_writable=True, secret_store=secrets)
        stage_files(job.generatemapper, ignore_writable=job.inplace_update, secret_store=secrets)
        self._relink()

    @contextlib.contextmanager
    def launch(self, has_cards: bool) -> Iterator[Launch]:
        job, context = self.job, self._context
        words = [str(word) for word in job.command_line]
        logger.info("[job %s] %s$ %s", job.name, job.outdir, shlex.join(words))
        with contextlib.ExitStack() as files:
            stdin = files.enter_context(open(self._stdin_path(), "rb")).fileno()
            # Standard output is for the runner's result alone.
            stdout, stderr = (
                files.enter_context(_created(path)) if path else sys.__stderr__.fileno()  # type: ignore[union-attr]
                for path in self._stream_paths()
            )
            yield Launch(
                argv=self._revealed(words),
                workdir=str(job.builder.outdir),
                mounts=self._mounts,
                env=self._revealed(dict(job.environment)),
                inherit_env=False,
                capture=Capture(None, None, job.outdir, self._stagedir),
                streams=(stdin, stdout, stderr),
                as_caller=not context.no_match_user,
                network=context.custom_net if job.networkaccess else "none",
                keep_entrypoint=True,
                # NVIDIA's toolkit writes the driver's files into the container.
                read_only_root=not (context.no_read_only or has_cards),
            )

    def collect(self, exit_code: int) -> Document:
        job = self.job
        self._relink()
        self._context.log_dir_handler(job.outdir, job.base_path_logs, *self._stream_paths())
        return dict(job.collect_outputs(job.outdir, exit_code))

    def end_of_stderr(self) -> list[str]:
        """If it went to a file, which is deleted with the job's folder."""
        path = self._stream_paths()[1]
        return last_lines(path) if path else []

    def tidy(self, outputs: Document) -> None:
        """Delete what no later step needs. The rest goes when the run ends."""
        for path in self._secret_files:
            with contextlib.suppress(OSError):
                os.unlink(path)
        if not self._context.rm_tmpdir:
            return
        places = [f"{os.path.realpath(local_path(f['location']))}/" for f in files_in(outputs)]
        # An output that is a link may lead anywhere, and still lies in the output folder.
        for folder in (self.job.tmpdir, self._stagedir, *(() if places else [self.job.outdir])):
            inside = f"{os.path.realpath(folder)}/"
            if not any(place.startswith(inside) for place in places):
                shutil.rmtree(folder, ignore_errors=True)

    def _stage_for_container(self, job: ContainerCommandLineJob) -> list[Mount]:
        assert job.generatemapper
        options: list[str] = []
        prefix, secrets = f"{self._stagedir}/", self._context.secret_store
        anywhere = bool(job.get_requirement("DockerRequirement")[1])
        copied = []
        if self._copies_inputs:
            self._copy_inputs(copies := f"{self._stagedir}/inputs")
            copied = [Mount(os.path.realpath(copies), job.builder.stagedir, writable=True)]
        job.add_volumes(job.pathmapper, options, prefix, secrets, any_path_okay=True)
        job.add_volumes(job.generatemapper, options, prefix, secrets, any_path_okay=anywhere)
        mounts = list(dict.fromkeys(map(_mount_from_option, options)))
        # Docker would make these as root, and giving them back would take a second container.
        for mount in mounts:
            if self._is_in_outdir(mount.target):
                point = self._on_host(mount.target)
                is_folder = os.path.isdir(mount.source)
                os.makedirs(point if is_folder else os.path.dirname(point), exist_ok=True)
                if not os.path.lexists(point):
                    open(point, "x").close()
        return [
            Mount(os.path.realpath(job.outdir), str(job.builder.outdir), writable=True),
            Mount(os.path.realpath(job.tmpdir), job.CONTAINER_TMPDIR, writable=True),
            *copied,
            *mounts,
        ]

    def _copy_inputs(self, into: str) -> None:
        """Into folders that the job may change too, as it must to move or index a file."""
        mapper, top = self.job.pathmapper, self.job.builder.stagedir
        copies = PathMapper([], "", into)
        for key, entry in mapper.items():
            is_real = entry.type in ("File", "Directory") and not entry.resolved.startswith("_:")
            if entry.staged and is_real and entry.target.startswith(f"{top}/"):
                target = into + entry.target.removeprefix(top)
                copies.update(key, entry.resolved, target, f"Writable{entry.type}", stage=True)
                # An input that the job gives as an output is then the copy.
                mapper.update(key, target, entry.target, entry.type, stage=False)
        os.makedirs(into, exist_ok=True)
        stage_files(copies, symlink=False)

    def _relink(self) -> None:
        job = self.job
        assert job.generatemapper
        relink_initialworkdir(
            job.generatemapper, job.outdir, job.builder.outdir, job.inplace_update
        )

    def _stdin_path(self) -> str:
        if self.job.stdin is None:
            return os.devnull
        if not (found := self.job.pathmapper.reversemap(self.job.stdin)):
            raise WorkflowException(f"its stdin, {self.job.stdin}, is not the path of an input")
        return found[1]

    def _stream_paths(self) -> tuple[str | None, str | None]:
        job = self.job
        stdout, stderr = (
            n and os.path.join(job.base_path_logs, n) for n in (job.stdout, job.stderr)
        )
        return stdout, stderr

    def _is_in_outdir(self, target: str) -> bool:
        return os.path.normpath(target).startswith(f"{self.job.builder.outdir}/")

    def _on_host(self, target: str) -> str:
        return self.job.outdir + os.path.normpath(target).removeprefix(self.job.builder.outdir)

    def _revealed(self, value: Any) -> Any:
        secrets = self._context.secret_store
        return plain(secrets.retrieve(value) if secrets else value)


def _mount_from_option(option: str) -> Mount:
    """cwltool describes each mount as an option of `docker run`."""
    fields = next(csv.reader([option.removeprefix("--mount=")]))
    named = dict(field.partition("=")[::2] for field in fields)
    return Mount(named["source"], named["target"], writable="readonly" not in named)


@contextlib.contextmanager
def _created(path: str) -> Iterator[int]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # On the host, a link by that name would lead to one of the user's own files.
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_NOFOLLOW
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
