"""taskberth runs list, show and prune"""

import contextlib
import itertools
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence

from taskberth.cli import options
from taskberth.cli.output import print_json, print_lines, print_table
from taskberth.errors import UsageError
from taskberth.reports import wording
from taskberth.reports.figures import totals
from taskberth.reports.history import Call
from taskberth.reports.listing import Brief, newest_first, prunable
from taskberth.reports.reading import read_history
from taskberth.runs.call_names import matching
from taskberth.runs.record import find_record
from taskberth.units import counted, show_seconds

_LISTED, _FAILURES_SHOWN = 20, 5


def configure(parser: ArgumentParser) -> None:
    action = options.add_actions(parser)

    add = action("list", _list, "list your runs, the latest first").add_argument
    text = f"list this many (default: {_LISTED}); 0 for all"
    add("--limit", metavar="N", type=_count, default=_LISTED, help=text)

    show = action("show", _show, "show each call of a run, and why any failed")
    options.add_run(show)
    text = "a task's or a call's name, or a pattern: show those in full"
    show.add_argument("task", metavar="TASK", nargs="?", help=text)

    add = action("prune", _prune, "delete the records of runs that have ended").add_argument
    add(
        "--older-than", metavar="TIME", type=options.age, help="that ended this long ago, as in 30d"
    )
    add("--keep", metavar="N", type=_count, help="but for the latest N")
    add("--dry-run", action="store_true", help="only say what would be deleted")


def main(arguments: Namespace) -> int:
    arguments.state_folder = options.load_settings(arguments).state_folder
    arguments.handler(arguments)
    return 0


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise ArgumentTypeError(f"{text[:80]!r} is not a count; write it like 20")
    return int(text)


def _list(arguments: Namespace) -> None:
    briefs = newest_first(arguments.state_folder)
    listed = list(itertools.islice(briefs, arguments.limit or None))
    if arguments.json:
        print_json({"runs": listed})
    elif not listed:
        print_lines(f"no run is recorded in {arguments.state_folder}")
    else:
        _print_briefs(listed)
        if next(briefs, None):
            print_lines("there are more; --limit 0 lists all")


def _print_briefs(briefs: Sequence[Brief]) -> None:
    rows = [
        (
            *(brief.run, brief.name or wording.UNKNOWN, brief.state),
            wording.known(brief.started, wording.show_time),
            wording.known(brief.seconds, show_seconds),
            wording.known(brief.calls, str),
        )
        for brief in briefs
    ]
    print_table(["run", "name", "state", "started", "took", "calls"], rows)


def _prune(arguments: Namespace) -> None:
    if arguments.older_than is None and arguments.keep is None:
        raise UsageError("say what to prune: --older-than, --keep or both")
    doomed = list(prunable(arguments.state_folder, arguments.older_than or 0, arguments.keep or 0))
    for brief in () if arguments.dry_run else doomed:
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(brief.record)
        except OSError as error:
            raise UsageError(
                f"cannot delete {brief.record}: {error.strerror}. Check its folder's mode"
            ) from None
    if arguments.json:
        print_json({"runs": doomed})
        return
    if doomed and arguments.dry_run:
        _print_briefs(doomed)
    print("would delete" if arguments.dry_run else "deleted", counted(len(doomed), "record"))


def _show(arguments: Namespace) -> None:
    history = read_history(find_record(arguments.state_folder, arguments.run))
    sums = totals(history)
    if arguments.task is not None:
        history.calls = matching(history.calls, arguments.task, history.brief.run)
    if arguments.json:
        print_json(history)
        return
    print_lines(
        f"run {history.brief.run}: {history.brief.name}, {wording.headline(history)}",
        f"calls: {wording.show_calls(sums)}",
        *(f"warning: {text}" for text in history.warnings),
        *(f"cause: {history.error}".split("\n") if history.error else ()),
    )
    if history.calls:
        _print_calls(history.calls)
    told, left = history.calls, 0
    if arguments.task is None:
        told = [*history.failures(), *(call for call in history.calls if call.state == "waiting")]
        told, left = told[:_FAILURES_SHOWN], len(told[_FAILURES_SHOWN:])
    for call in told:
        print_lines("", *_details(call))
    if left:
        print_lines("", f"and {left} more; see one with `runs show {history.brief.run} CALL`")


def _print_calls(calls: Sequence[Call]) -> None:
    rows = [
        [*cells, attempt.stderr or "" if attempt else ""]
        for call in calls
        for attempt, cells in wording.table_rows(call)
    ]
    folders = [os.path.dirname(row[-1]) for row in rows if os.path.isabs(row[-1])]
    if folders and (folder := os.path.commonpath(folders)) != "/":
        print_lines(f"logs are in {folder}")
        for row in rows:
            row[-1] = row[-1].removeprefix(f"{folder}/")
    headings = [*wording.HEADINGS, "log"]
    used = [place for place in range(len(headings)) if any(row[place] for row in rows)]
    print()
    print_table([headings[n] for n in used], ([row[n] or "-" for n in used] for row in rows))


def _details(call: Call) -> list[str]:
    cause = call.cause if call.state in ("failed", "tolerated") else None
    first, *more = (cause or "").split("\n")
    lines = [f"{call.call}: {call.state}" + (f": {first}" if first else ""), *more]
    if call.cache and call.cache.reasons and call.state != "failed":
        lines.append(f"  cache: {call.cache.outcome}: {'; '.join(call.cache.reasons)}")
    for number, attempt in enumerate(call.rows(), 1):
        lines += [
            f"  waited {show_seconds(wait.seconds)} for {wait.profile}: {wait.reason}"
            for wait in call.waits_for(number)
            if wait.reason
        ]
        if not attempt:
            continue
        cards = "".join(f", {label} {uuid}" for uuid, label in attempt.cards.items())
        ending = attempt.description or attempt.state
        job = f", in {attempt.job}" if attempt.job else ""
        lines.append(f"  attempt {number} on {attempt.resource_type}{cards}{job}: {ending}")
        if attempt.stdout and attempt.stdout != attempt.stderr:
            lines.append(f"    output: {_log(attempt.stdout)}")
        if attempt.stderr:
            lines.append(
                f"    errors: {_log(attempt.stderr)}" + ", which ends:" * any(attempt.stderr_tail)
            )
        elif attempt.state == "failed":
            lines.append("    its standard error went to the run's own, and was not kept")
        lines += [f"      {line}" for line in attempt.stderr_tail]
    return lines


def _log(path: str) -> str:
    """A CWL job's files go with its temporary folder."""
    return path if os.path.exists(path) else f"{path} (gone)"
