"""taskberth report"""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import msgspec

from taskberth.cli import options
from taskberth.cli.output import json_text, print_lines, table_text
from taskberth.errors import UsageError
from taskberth.reports import wording
from taskberth.reports.gpu_hours import GpuHours, Share, gpu_hours
from taskberth.reports.needs import HEADROOM
from taskberth.reports.report import make_report
from taskberth.reports.spreadsheet import report_csv, to_csv
from taskberth.runs.record import find_record
from taskberth.runs.wording import printable
lazy from taskberth.reports.page import render_page

_BY_SUFFIX = {".html": "html", ".htm": "html", ".csv": "csv", ".json": "json", ".toml": "advice"}


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser)
    text = "write here, in the format that its name ends in (default: RUN.html)"
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help=text)
    formats = parser.add_mutually_exclusive_group()
    for name, text in (
        ("csv", "print CSV instead, with a row for each attempt"),
        ("json", "print JSON instead"),
        ("advice", "print only the advice, as a settings file"),
    ):
        formats.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=text
        )
    text = f"memory to advise beyond the peak, as a fraction of it (default: {HEADROOM})"
    parser.add_argument("--headroom", metavar="N", type=_fraction, default=HEADROOM, help=text)
    text = "in place of one run, sum the GPU hours of this long, as in 7d"
    parser.add_argument("--since", metavar="TIME", type=options.age, help=text)
    options.add_settings(parser)


def _fraction(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) <= 1):
        raise ArgumentTypeError(f"{text[:80]!r} is not from 0 to 1; write it like 0.25")
    return float(text)


def main(arguments: Namespace) -> int:
    state_folder, output = options.load_settings(arguments).state_folder, arguments.output
    form = arguments.format or (output and _BY_SUFFIX.get(output.suffix.lower()))
    if arguments.since is not None:
        if arguments.run or form in ("html", "advice"):
            raise UsageError("--since sums all runs as a table, CSV or JSON; name no run or page")
        _write(_hours_text(gpu_hours(state_folder, arguments.since), form), output)
        return 0
    if output and not form:
        raise UsageError(f"-o {output}: end the name in .html, .csv, .json or .toml")
    record = find_record(state_folder, arguments.run)
    report = make_report(record, state_folder, arguments.headroom)
    if form == "csv":
        _write(report_csv(report), output)
    elif form == "json":
        _write(json_text(report), output)
    elif form == "advice":
        _write(report.settings or "# The figures suggest no change.\n", output, replace=False)
    else:
        output = output or Path(f"{record.stem}.html")
        _write(render_page(report), output)
        print_lines(f"wrote {output.absolute()}")
        if report.settings:
            print(f"\nAdvice, for a settings file:\n\n{report.settings}", end="")
    return 0


def _write(text: str, path: Path | None, replace: bool = True) -> None:
    """A new file is private like the record, as it may quote a task's standard error."""
    if not path:
        sys.stdout.write(text)
        return
    if path.suffix == ".jsonl":
        raise UsageError(f"-o {path}: that is the name of a record; choose another")
    try:
        with open(
            path,
            "w" if replace else "x",
            encoding="utf-8",
            opener=lambda name, flags: os.open(name, flags, 0o600),
        ) as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Name another with -o") from None


def _hours_text(hours: GpuHours, form: str | None) -> str:
    for reason in hours.unread:
        print("warning: left out:", printable(reason), file=sys.stderr)
    if form == "json":
        return json_text(hours)
    groups = {"run": hours.runs, "workflow": hours.workflows, "card": hours.cards}
    if form == "csv":
        rows = [{"by": by, **msgspec.structs.asdict(s)} for by, g in groups.items() for s in g]
        return to_csv(["by", *Share.__struct_fields__], rows)
    parts = [f"{_hours(hours.hours)} GPU hours since {wording.show_time(hours.since)}\n"]
    for by, shares in groups.items() if hours.runs else ():
        names = 1 if by == "workflow" else 2
        cells = [
            (
                *(s.id, s.name)[:names],
                _hours(s.hours),
                wording.known(s.load_percent, wording.show_percent),
            )
            for s in shares
        ]
        parts.append(table_text([*(by, "name")[:names], "hours", "load"], cells))
    return "\n".join(parts)


def _hours(hours: float) -> str:
    return "<0.01" if 0 < hours < 0.005 else f"{hours:.2f}"
