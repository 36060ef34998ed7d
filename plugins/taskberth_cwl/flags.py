"""Reads cwltool's flags for `taskberth-cwl`, and runs what they ask for."""

import logging
import os
import sys
from argparse import ArgumentParser, Namespace

from cwltool.argparser import arg_parser

from taskberth.plugin_api import PlainProgress, Settings, TaskberthError, printable
from taskberth_cwl.invocation import invoke_cwltool
from taskberth_cwl.job_executor import Options, TaskberthExecutor
from taskberth_cwl.log import logger

_FAILED, _INTERRUPTED = 1, 130

# By where argparse puts them. Ignoring one would give the user less than they asked for.
_REFUSED = {
    "provenance": "--provenance",
    "user_space_docker_cmd": "--udocker and --user-space-docker-cmd",
    "mpi_config_file": "--mpi-config-file",
    "beta_dependency_resolvers_configuration": "--beta-dependency-resolvers-configuration",
    "beta_conda_dependencies": "--beta-conda-dependencies",
}
_WITHOUT_EFFECT = {
    "strict_cpu_limit": "--strict-cpu-limit has no effect: cores are a weight, not a cap",
    "fast_parser": "--fast-parser has no effect: that parser cannot read a fallback order",
    "rm_container": "--leave-container has no effect: containers are always removed",
    "cidfile_dir": "--cidfile-dir has no effect: see `taskberth status` for what is running",
    "record_container_id": "--record-container-id has no effect: see `taskberth status`",
}


def run_as_flags_say() -> int:
    parser = arg_parser()
    parser.description = (
        "Run a CWL document through taskberth. The flags are cwltool's. Jobs run in parallel, "
        "and TASKBERTH_* variables and taskberth's settings files apply."
    )
    usual_prefix = parser.get_default("tmpdir_prefix")
    parser.set_defaults(tmpdir_prefix="")
    flags = parser.parse_args([*os.environ.get("CWLTOOL_OPTIONS", "").split(), *sys.argv[1:]])
    _check_flags(parser, flags)
    try:
        settings = _settings(flags)
        if is_on_nodes := settings.scheduler == "slurm":  # which do not share the usual folder
            flags.tmpdir_prefix = flags.tmpdir_prefix or flags.tmp_outdir_prefix
        options = Options(
            settings,
            PlainProgress(_log),
            most_jobs=flags.parallel_max,
            works_in_outdir=is_on_nodes and not flags.tmpdir_prefix,
        )
        flags.tmpdir_prefix = flags.tmpdir_prefix or usual_prefix
        flags.cachedir = ""  # cwltool's own cache serves stale results
        flags.singularity = False  # its jobs for Docker describe mounts for any runtime
        return invoke_cwltool(flags, TaskberthExecutor(options))
    except TaskberthError as error:
        print(f"taskberth-cwl: {printable(str(error))}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _check_flags(parser: ArgumentParser, flags: Namespace) -> None:
    def given(name: str) -> bool:
        return bool(getattr(flags, name, None) != parser.get_default(name))

    for name in filter(given, _REFUSED):
        parser.exit(2, f"taskberth-cwl does not support {_REFUSED[name]}; use cwltool for that\n")
    for name in filter(given, _WITHOUT_EFFECT):
        print(f"WARNING {_WITHOUT_EFFECT[name]}", file=sys.stderr)
        setattr(flags, name, parser.get_default(name))
    if flags.parallel_max < 0:
        parser.exit(2, "taskberth-cwl: --parallel-max cannot be negative\n")
    needs_document = not (flags.version or flags.print_supported_versions)
    if needs_document and not flags.workflow and not os.path.isfile("CWLFile"):
        parser.exit(_FAILED, "taskberth-cwl: name a CWL document; --help lists the flags\n")


def _settings(flags: Namespace) -> Settings:
    chosen = {"runtime": "podman" if flags.podman else "apptainer" if flags.singularity else None}
    if flags.cachedir:
        chosen |= {"cache": os.path.abspath(flags.cachedir), "cache_behavior": "always"}
    return Settings.load(None, **chosen)


def _log(line: str, is_warning: bool) -> None:
    logger.log(
        logging.WARNING if is_warning else logging.INFO, "%s", line.removeprefix("warning: ")
    )
