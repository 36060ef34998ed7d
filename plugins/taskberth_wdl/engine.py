"""WDL under `taskberth run` and `taskberth check`. miniwdl is loaded only for a WDL file."""

from argparse import ArgumentParser, Namespace

lazy from taskberth.plugin_api import Settings, Survey
lazy from taskberth_wdl.checking import survey
lazy from taskberth_wdl.running import run_workflow


class WdlEngine:
    suffixes = (".wdl",)

    def add_options(self, parser: ArgumentParser, running: bool) -> None:
        add = parser.add_argument_group("WDL, as in miniwdl").add_argument
        add("--task", metavar="NAME", help="take this task, and not the workflow")
        add("-p", "--path", metavar="DIR", action="append", help="look here for imports")
        add("--empty", metavar="NAME", action="append", help="set an input to '' or []")
        add("--none", metavar="NAME", action="append", help="set an optional input to None")
        if running:
            add("--copy-input-files", action="store_true", help="give tasks writable copies")
            add("--as-me", action="store_true", help="run tasks as you, not as the image's user")
            add("--cfg", metavar="FILE", help="a miniwdl configuration file")

    def survey(self, arguments: Namespace, settings: Settings) -> Survey:
        return survey(arguments, settings)

    def run(self, arguments: Namespace, settings: Settings) -> int:
        return run_workflow(arguments, settings)
