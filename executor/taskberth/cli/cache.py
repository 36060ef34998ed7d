"""taskberth cache create, list, show, why, verify and prune"""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from taskberth.cache import locations, upkeep
from taskberth.cache.files import Unusable, why
from taskberth.cache.key import FORMAT_VERSION
from taskberth.cache.store import Store
from taskberth.cli import options
from taskberth.cli.cache_tables import print_caches, print_entries, print_entry, print_outcomes
from taskberth.errors import UsageError
from taskberth.runs.cache_outcomes import cache_outcomes
from taskberth.runs.record import find_record
from taskberth.settings import parse_behavior
from taskberth.units import counted, parse_bytes, parse_seconds, show_bytes

_TASK_HELP = "only tasks whose name matches, as in 'align*'"


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, handler: Callable[[Namespace], int], text: str) -> ArgumentParser:
        sub = actions.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        options.add_json(sub)
        options.add_settings(sub, () if name in ("create", "why") else ["cache"])
        return sub

    add = action("create", _create, "make a named cache, or change one").add_argument
    add("name", metavar="NAME", help="`default` is the one that runs use unless told otherwise")
    add("--location", metavar="DIR", type=Path, help="its folder, which may be a cache already")
    add("--behavior", metavar="WHEN", help="on-failure (the default) or always")
    add(
        "--max-size", metavar="SIZE", help="past this, drop the least recently used; 0 for no limit"
    )
    add("--group", help="share it with this Unix group")

    add = action("list", _list, "list a cache's entries, or the named caches").add_argument
    add("--task", metavar="PATTERN", default="*", help=_TASK_HELP)
    add("--caches", action="store_true", help="list the named caches instead")

    add = action("show", _show, "show one entry").add_argument
    add("key", metavar="KEY", help="its key, or the start of it")

    add = action("why", _why, "say why a run's tasks hit or missed").add_argument
    add("run", metavar="RUN", help="a run's id, or `last`")
    add("task", metavar="TASK", nargs="?", help="a task's or a call's name, or a pattern")

    action("verify", _verify, "read every entry in full, and list the damaged")

    add = action(
        "prune", _prune, "delete the entries that match all the given filters"
    ).add_argument
    add("--older-than", metavar="TIME", help="not used for this long, as in 30d")
    add("--task", metavar="PATTERN", help=_TASK_HELP)
    add("--old-versions", action="store_true", help="in an earlier format, which is never reused")
    add("--damaged", action="store_true", help="that `verify` would list")
    add("--max-size", metavar="SIZE", help="and then the least recently used, down to this size")
    add("--dry-run", action="store_true", help="only say what would be deleted")


def main(arguments: Namespace) -> int:
    try:
        code: int = arguments.handler(arguments)
    except BrokenPipeError:
        raise
    except (OSError, Unusable) as error:
        raise UsageError(f"cannot use the cache: {why(error)}") from None
    return code


def _parsed[Parsed](
    arguments: Namespace, name: str, parse: Callable[[str], Parsed]
) -> Parsed | None:
    try:
        return None if (text := getattr(arguments, name)) is None else parse(text)
    except ValueError as error:
        raise UsageError(f"--{name.replace('_', '-')}: {error}") from None


def _size_limit(text: str) -> int:
    """A bare `50` is surely not fifty bytes, and would empty the cache."""
    if (size := parse_bytes(text)) and not text.strip()[-1].isalpha():
        raise ValueError(f"{text!r} has no unit; write it like 50GiB")
    return size


def _store(arguments: Namespace) -> Store:
    name = options.load_settings(arguments).cache
    folder = locations.locate(name)
    if name and name not in locations.names() and not folder.is_dir():
        raise UsageError(f"there is no cache {name}; see `taskberth cache list --caches`")
    return Store(folder)


def _create(arguments: Namespace) -> int:
    locations.create(
        arguments.name,
        arguments.location,
        arguments.group,
        behavior=_parsed(arguments, "behavior", parse_behavior),
        max_bytes=_parsed(arguments, "max_size", _size_limit),
    )
    print_caches([arguments.name], arguments.json)
    return 0


def _list(arguments: Namespace) -> int:
    if arguments.caches:
        print_caches(locations.names(), arguments.json)
        return 0
    store = _store(arguments)
    entries = [s.listed for s in upkeep.scan(store) if fnmatchcase(s.listed.task, arguments.task)]
    total = show_bytes(sum(entry.size for entry in entries))
    closing = f"{counted(len(entries), 'entry')} with {total} of outputs, in {store.root}"
    print_entries(entries, arguments.json, closing, location=store.root)
    return 0


def _show(arguments: Namespace) -> int:
    store = _store(arguments)
    keys = upkeep.keys(store, arguments.key.lower())
    if len(keys) != 1 or not (entry := store.read(keys[0])):
        found = f"{len(keys)} entries have" if len(keys) > 1 else "no entry has"
        raise UsageError(f"{found} a key that starts {arguments.key}; see `taskberth cache list`")
    print_entry(entry, arguments.json)
    return 0


def _why(arguments: Namespace) -> int:
    record = find_record(options.load_settings(arguments).state_folder, arguments.run)
    outcomes = cache_outcomes(record)
    if pattern := arguments.task:
        tasks = ", ".join(sorted({outcome.task for outcome in outcomes})) or "none"
        outcomes = [
            o for o in outcomes if fnmatchcase(o.task, pattern) or fnmatchcase(o.call, pattern)
        ]
        if not outcomes:
            raise UsageError(f"no task of run {record.stem} matches {pattern!r}; it had: {tasks}")
    print_outcomes(record.stem, outcomes, arguments.json)
    return 0


def _verify(arguments: Namespace) -> int:
    entries = list(upkeep.verify(_store(arguments)))
    damaged = [entry for entry in entries if _is_damaged(entry)]
    closing = f"{counted(len(entries), 'entry')} read, {len(damaged)} damaged"
    if damaged:
        closing += ". Those are misses; delete them with `taskberth cache prune --damaged`"
    print_entries(damaged, arguments.json, closing, checked=len(entries))
    return 1 if damaged else 0


def _is_damaged(entry: upkeep.Listed) -> bool:
    return bool(entry.problem) and entry.version in (None, FORMAT_VERSION)


def _prune(arguments: Namespace) -> int:
    store = _store(arguments)
    max_bytes = _parsed(arguments, "max_size", _size_limit)
    filters: list[Callable[[upkeep.Listed], bool]] = []
    if (age := _parsed(arguments, "older_than", parse_seconds)) is not None:
        if age and not arguments.older_than.strip()[-1].isalpha():
            raise UsageError(
                f"--older-than: {arguments.older_than!r} has no unit; write it like 30d"
            )
        filters.append(lambda entry: time.time() - entry.last_used >= age)
    if arguments.task is not None:
        filters.append(lambda entry: fnmatchcase(entry.task, arguments.task))
    if arguments.old_versions:
        filters.append(lambda entry: entry.version is not None and entry.version < FORMAT_VERSION)
    if arguments.damaged:
        damaged = {entry.key for entry in upkeep.verify(store) if _is_damaged(entry)}
        filters.append(lambda entry: entry.key in damaged)
    if not filters and max_bytes is None:
        raise UsageError(
            "say what to prune: --older-than, --task, --old-versions, --damaged or --max-size"
        )
    pruned = upkeep.prune(
        store,
        lambda entry: bool(filters) and all(matches(entry) for matches in filters),
        max_bytes,
        arguments.dry_run,
    )
    verb = "would delete" if arguments.dry_run else "deleted"
    closing = (
        f"{verb} {counted(len(pruned.entries), 'entry')}, freeing {show_bytes(pruned.freed_bytes)}"
    )
    print_entries(pruned.entries, arguments.json, closing, freed_bytes=pruned.freed_bytes)
    return 0
