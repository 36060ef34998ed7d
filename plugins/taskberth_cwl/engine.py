"""CWL under `taskberth run` and `taskberth check`. cwltool is loaded only for a CWL file."""

from argparse import ArgumentParser, Namespace

lazy from taskberth.plugin_api import Settings, Survey
lazy from taskberth_cwl.running import run_workflow, survey


class CwlEngine:
    suffixes = (".cwl",)

    def add_options(self, parser: ArgumentParser, running: bool) -> None:
        if running:
            text = "for CWL: allow spaces and other characters that a shell acts on in files' names"
            parser.add_argument("--relax-path-checks", action="store_true", help=text)

    def survey(self, arguments: Namespace, settings: Settings) -> Survey:
        return survey(arguments, settings)

    def run(self, arguments: Namespace, settings: Settings) -> int:
        return run_workflow(arguments, settings)
