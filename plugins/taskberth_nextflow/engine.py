"""Nextflow under `taskberth run` and `taskberth check`."""

from argparse import ArgumentParser, Namespace

lazy from taskberth.plugin_api import Settings, Survey
lazy from taskberth_nextflow import running


class NextflowEngine:
    suffixes = (".nf",)

    def add_options(self, parser: ArgumentParser, running: bool) -> None:
        text = "options for `nextflow run`, as in --nextflow='-resume -profile test'"
        parser.add_argument_group("Nextflow").add_argument(
            "--nextflow", metavar="OPTIONS", action="append", default=[], help=text
        )

    def survey(self, arguments: Namespace, settings: Settings) -> Survey:
        return running.survey(arguments, settings)

    def run(self, arguments: Namespace, settings: Settings) -> int:
        running.become_nextflow(arguments, settings)
