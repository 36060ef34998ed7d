"""taskberth doctor"""

from argparse import ArgumentParser, Namespace

from taskberth.cli import options
from taskberth.cli.output import print_json, print_table
from taskberth.doctor import diagnose
from taskberth.scheduler import open_machine


def configure(parser: ArgumentParser) -> None:
    options.add_json(parser)
    options.add_settings(parser, ["runtime", "scheduler", "cache"])


def main(arguments: Namespace) -> int:
    found = list(diagnose(open_machine(options.load_settings(arguments))))
    if arguments.json:
        print_json({"checks": found})
    else:
        print_table(["check", "verdict", "detail"], [(d.check, d.verdict, d.detail) for d in found])
    return 1 if any(diagnosis.verdict == "failed" for diagnosis in found) else 0
