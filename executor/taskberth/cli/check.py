"""taskberth check"""

from argparse import ArgumentParser, Namespace
from collections import Counter

import msgspec

from taskberth.capacity.location import within_parent_grant
from taskberth.cli import options
from taskberth.cli.output import print_json, print_table
from taskberth.engines import choose_engine, installed_engines
from taskberth.preflight import ImageUse, Landing, Survey, assess, assess_images, unique
from taskberth.profiles.findings import Finding, Place, errors_in, report_lines
from taskberth.runs.wording import printable
from taskberth.scheduler import open_machine
from taskberth.settings import Settings, user_folder
from taskberth.sources.uris import bucket_of, mapping_lines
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
    # A zip's files stay, as the findings point into them.
    engine = choose_engine(arguments, unpack_in=str(user_folder("cache") / "bundles"))
    survey = engine.survey(arguments, settings)
    if arguments.healthomics:
        found = [finding for task in survey.tasks for finding in task.findings]
        # AWS does not know the settings, and can read the URIs.
        found += [gap for gap in survey.findings if gap.rule != "uri"]
        report = _Report([], [], [], unique(found))
    else:
        report = _on_this_machine(survey, settings)
    if arguments.json:
        print_json(report)
    else:
        _print(report, len(survey.tasks))
    return 1 if errors_in(report.findings) else 0


class _Report(msgspec.Struct):
    landings: list[Landing]
    images: list[ImageUse]
    downloads: list[str]
    findings: list[Finding]


def _on_this_machine(survey: Survey, settings: Settings) -> _Report:
    landings, findings = assess(survey.tasks, open_machine(settings), sure=["always", "scattered"])
    images, about_images = assess_images(survey.tasks, settings)
    downloads = sorted(set(survey.uris))
    findings = [*dict.fromkeys(survey.findings), *findings, *about_images]
    for bucket, count in Counter(map(bucket_of, downloads)).items():
        problem = f"{counted(count, 'URI')} would be fetched, with your AWS credentials or none"
        remedy = "To use a local copy instead, map it in the settings"
        lines = tuple(mapping_lines(bucket))
        findings.append(Finding("note", "uri", "", Place(bucket, 0), problem, remedy, lines))
    return _Report(landings, images, downloads, findings)


def _print(report: _Report, calls: int) -> None:
    if report.landings:
        rows = [(landing.call, landing.profile, landing.where) for landing in report.landings]
        print_table(["call", "profile", "on this machine"], rows)
        print()
    if report.images:
        rows = [(i.state, i.used, i.written * (i.written != i.used)) for i in report.images]
        print_table(["state", "image", "in place of"], rows)
        print()
    totals = Counter(finding.severity for finding in report.findings)
    for line in report_lines(report.findings):
        print(printable(line))
    errors, warnings = counted(totals["error"], "error"), counted(totals["warning"], "warning")
    print("\n" * bool(report.findings) + f"{counted(calls, 'call')}, {errors}, {warnings}")
