"""taskberth check"""

from argparse import ArgumentParser, Namespace

from taskberth.capacity.location import within_parent_grant
from taskberth.cli import options
from taskberth.cli.output import print_json, print_table
from taskberth.engines import engine_for, installed_engines
from taskberth.machine.machine import Machine
from taskberth.preflight import Landing, assess, unique
from taskberth.profiles.findings import errors_in
from taskberth.runs.wording import printable
from taskberth.units import counted


def configure(parser: ArgumentParser) -> None:
    options.add_workflow(parser)
    text = "apply AWS's rules and size caps alone, and ignore this machine"
    parser.add_argument("--healthomics", action="store_true", help=text)
    options.add_json(parser)
    options.add_settings(parser, options.PLACEMENT)
    parser.set_defaults(engines=(engines := installed_engines()))
    for engine in engines:
        engine.add_options(parser, running=False)


def main(arguments: Namespace) -> int:
    settings = within_parent_grant(options.load_settings(arguments))
    requests = engine_for(arguments.workflow, arguments.engines).requests(arguments, settings)
    landings: list[Landing] = []
    if arguments.healthomics:
        findings = unique([finding for request in requests for finding in request.findings])
    else:
        landings, findings = assess(requests, Machine(settings), sure=["always", "scattered"])
    errors = len(errors_in(findings))
    if arguments.json:
        print_json({"landings": landings, "findings": findings})
    else:
        if landings:
            rows = [(landing.call, landing.profile, landing.where) for landing in landings]
            print_table(["call", "profile", "on this machine"], rows)
            print()
        for finding in findings:
            print(printable(str(finding)))
        warnings = sum(finding.severity == "warning" for finding in findings)
        totals = (
            counted(len(requests), "call"),
            counted(errors, "error"),
            counted(warnings, "warning"),
        )
        print(", ".join(totals))
    return 1 if errors else 0
