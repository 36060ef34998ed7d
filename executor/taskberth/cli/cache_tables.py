"""What the `cache` commands print, as tables or JSON."""

import json
import time
from collections.abc import Sequence

from taskberth.cache import locations, upkeep
from taskberth.cache.manifest import Manifest
from taskberth.cli.output import print_json, print_table
from taskberth.runs.cache_outcomes import CacheOutcome
from taskberth.runs.wording import printable
from taskberth.units import show_bytes, show_seconds
lazy from taskberth.reports.wording import show_time


def print_caches(names: Sequence[str], as_json: bool) -> None:
    folders = {name: locations.locate(name) for name in names}
    caches = [
        (name, str(folder), locations.read_config(folder)) for name, folder in folders.items()
    ]
    if as_json:
        print_json({"caches": [{"name": n, "location": f, "config": c} for n, f, c in caches]})
        return
    rows = [
        (
            name,
            c.behavior,
            show_bytes(c.max_bytes) if c.max_bytes else "-",
            "yes" if c.shared else "no",
            folder,
        )
        for name, folder, c in caches
    ]
    print_table(["cache", "behavior", "size limit", "shared", "location"], rows)


def print_entries(
    entries: list[upkeep.Listed], as_json: bool, closing: str, **more_json: object
) -> None:
    entries.sort(key=lambda entry: entry.last_used)
    if as_json:
        print_json({"entries": entries, **more_json})
        return
    rows = [
        (
            entry.key[:12],
            entry.task or "-",
            entry.resource_type or "-",
            show_seconds(entry.seconds),
            show_bytes(entry.size),
            f"{show_seconds(time.time() - entry.last_used)} ago",
            entry.problem or "",
        )
        for entry in entries
    ]
    if rows:
        problem = "problem" if any(entry.problem for entry in entries) else ""
        print_table(["key", "task", "ran on", "took", "size", "last used", problem], rows)
    print(printable(closing))


def print_entry(entry: Manifest, as_json: bool) -> None:
    if as_json:
        print_json(entry)
        return
    print(printable(f"{entry.key}: task {entry.task}, made by {entry.call} of run {entry.run}"))
    print(f"at {show_time(entry.created)}, in {show_seconds(entry.seconds)}\n")
    print_table(["key part", "value"], entry.key_parts.items())
    print()
    values = [(n, json.dumps(v, ensure_ascii=False)[:100]) for n, v in entry.other_outputs.items()]
    print_table(["output", "value"], values)
    print()
    files = [(file.name, show_bytes(file.size), file.path) for file in entry.files]
    print_table(["file", "size", "stored as"], files)


def print_outcomes(run: str, outcomes: Sequence[CacheOutcome], as_json: bool) -> None:
    if as_json:
        print_json({"run": run, "calls": outcomes})
    elif not outcomes:
        print(f"run {run} did not consult a cache")
    else:
        rows = []
        for outcome in outcomes:
            first, *rest = outcome.reasons or [""]
            rows.append((outcome.call, outcome.outcome, (outcome.entry or "-")[:12], first))
            rows += [("", "", "", reason) for reason in rest]
        print_table(["call", "outcome", "entry", "why"], rows)
