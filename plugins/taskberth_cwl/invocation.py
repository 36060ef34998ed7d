"""Calls cwltool's own `main`, with taskberth's tools, schemas and executor."""

import logging
import sys
from argparse import Namespace
from typing import IO
lazy from importlib.metadata import version

import cwltool.main
from cwltool.context import LoadingContext, RuntimeContext
from cwltool.executors import JobExecutor
from cwltool.utils import versionstring

from taskberth_cwl.cwltool_private import share_one_javascript_engine
from taskberth_cwl.log import correct_messages
from taskberth_cwl.schemas import install_schemas
from taskberth_cwl.tool import ProcessMaker


def invoke_cwltool(
    flags: Namespace,
    executor: JobExecutor,
    log_handler: logging.Handler | None = None,
    stdin: IO[str] = sys.stdin,
    stdout: IO[str] | None = None,
) -> int:
    """The exit code."""
    share_one_javascript_engine()
    correct_messages(flags.debug)
    loading = LoadingContext(vars(flags))
    loading.construct_tool_object = ProcessMaker()
    try:
        return cwltool.main.main(
            args=flags,
            stdin=stdin,
            stdout=stdout,
            versionfunc=_versions if flags.version else lambda: "taskberth-cwl",
            logger_handler=log_handler,
            custom_schema_callback=lambda: install_schemas(development_too=flags.enable_dev),
            executor=executor,
            loadingContext=loading,
            runtimeContext=RuntimeContext(vars(flags)),
        )
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 1


def _versions() -> str:
    return f"taskberth-cwl {version('taskberth')}, with cwltool {versionstring().split()[-1]}"
