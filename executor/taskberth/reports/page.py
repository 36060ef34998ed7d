"""The report as one HTML file, which loads nothing and may run only its own two scripts."""

import base64
import hashlib
from importlib.resources import files

import jinja2
import msgspec

from taskberth import units
from taskberth.reports import wording
from taskberth.reports.report import Report
from taskberth.reports.timeline import lay_out
from taskberth.runs.wording import printable

_ASSETS = files("taskberth.reports") / "assets"
_PARTS = ("running", "waiting", "preparing", "engine")


def render_page(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"seconds": units.show_seconds, "printable": printable}
    scripts = [
        (files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
        (_ASSETS / "page.js").read_text("utf-8"),
    ]
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in scripts)
    path = report.critical_path
    return environment.from_string((_ASSETS / "page.html").read_text("utf-8")).render(
        report=report,
        failed=report.history.failures(),
        parts={part: sum(getattr(link, f"{part}_seconds") for link in path) for part in _PARTS},
        wording=wording,
        units=units,
        style=(_ASSETS / "page.css").read_text("utf-8"),
        scripts=scripts,
        allowed=" ".join(f"'sha256-{digest.decode()}'" for digest in digests),
        # With no "<", nothing in it can end its element.
        data=msgspec.json.encode(_data(report)).decode().replace("<", "\\u003c"),
    )


def _data(report: Report) -> dict[str, object]:
    """What page.js draws."""
    critical = {link.call for link in report.critical_path}
    rows: list[dict[str, object]] = []
    first_rows = {}
    for call in report.history.calls:
        first_rows[call.call] = len(rows)
        for number, (attempt, cells) in enumerate(wording.table_rows(call), 1):
            numbers: dict[str, float | None] = {
                "waited": sum(wait.seconds for wait in call.waits_for(number))
            }
            if attempt:
                numbers |= {"took": attempt.seconds, "cores": attempt.peak_cpus}
                numbers |= {"memory": attempt.usage.peak_memory_bytes}
                numbers |= {"gpu": attempt.gpu_load_percent}
            rows.append(
                {
                    "cells": list(map(printable, cells)),
                    "numbers": {name: round(n, 2) for name, n in numbers.items() if n is not None},
                    "critical": call.call in critical,
                    "fellBack": bool(attempt and attempt.fell_back),
                }
            )
    return {
        "headings": wording.HEADINGS,
        "rows": rows,
        "tasks": list(dict.fromkeys(use.task for use in report.tasks)),
        "timeline": lay_out(report.history, first_rows),
    }
