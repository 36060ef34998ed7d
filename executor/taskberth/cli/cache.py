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
from taskberth.runs.call_names import matching
from taskberth.runs.record import find_record
from taskberth.settings import parse_behavior
from taskberth.units import counted, show_bytes

_TASK_HELP = "only tasks whose name matches, as in 'align*'"


def configure(parser: ArgumentParser) -> None:
    action = options.add_actions(parser)

    add = action("create", _create, "make a named cache, or change one").add_argument
    add("name", metavar="NAME", help="`default` is the one that runs use unless told otherwise")
    add("--location", metavar="DIR", type=Path, help="its folder, which may be a cache already")
    text = "on-failure (the default) or always"
    add("--behavior", metavar="WHEN", type=options.typed(parse_behavior), help=text)
    text = "past this, drop the least recently used; 0 for no limit"
    add("--max-size", metavar="SIZE", type=options.size, help=text)
    add("--group", help="share it with this Unix group")

    text = "list a cache's entries, or the named caches"
    add = action("list", _list, text, ["cache"]).add_argument
    add("--task", metavar="PATTERN", default="*", help=_TASK_HELP)
    add("--caches", action="store_true", help="list the named caches instead")

    add = action("show", _show, "show one entry", ["cache"]).add_argument
    add("key", metavar="KEY", help="its key, or the start of it")

    asks_why = action("why", _why, "say why a run's tasks hit or missed")
    options.add_run(asks_why)
    text = "a task's or a call's name, or a pattern"
    asks_why.add_argument("task", metavar="TASK", nargs="?", help=text)

    action("verify", _verify, "read every entry in full, and list the damaged", ["cache"])

    text = "delete the entries that match all the given filters"
    add = action("prune", _prune, text, ["cache"]).add_argument
    add("--older-than", metavar="TIME", type=options.age, help="not used for this long, as in 30d")
    add("--task", metavar="PATTERN", help=_TASK_HELP)
    add("--old-versions", action="store_true", help="in an earlier format, which is never reused")
    add("--damaged", action="store_true", help="that `verify` would list")
    text = "and then the least recently used, down to this size"
    add("--max-size", metavar="SIZE", type=options.size, help=text)
    add("--dry-run", action="store_true", help="only say what would be deleted")


def main(arguments: Namespace) -> int:
    try:
        code: int = arguments.handler(arguments)
    except BrokenPipeError:
        raise
    except (OSError, Unusable) as error:
        raise UsageError(f"cannot use the cache: {why(error)}") from None
    return code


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
        behavior=arguments.behavior,
        max_bytes=arguments.max_size,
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
    if arguments.task is not None:
        outcomes = matching(outcomes, arguments.task, record.stem)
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
    store, max_bytes = _store(arguments), arguments.max_size
    filters: list[Callable[[upkeep.Listed], bool]] = []
    if arguments.older_than is not None:
        filters.append(lambda entry: time.time() - entry.last_used >= arguments.older_than)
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
