"""Advice as the text of a settings file."""

import glob
import re
from collections.abc import Sequence

import msgspec

from taskberth.errors import quoted
from taskberth.profiles import rules
from taskberth.profiles.profile import Profile
from taskberth.runs.wording import printable
from taskberth.units import MIB_PER_GIB


class Advice(msgspec.Struct):
    task: str
    reasons: list[str]
    lines: list[str]  # of the task's table
    max_wait: float | None = None  # what the run's cap must be raised to for them to work


def settings_text(advice: Sequence[Advice]) -> str:
    blocks = []
    if longest := max((each.max_wait or 0 for each in advice), default=0):
        blocks.append(
            "# This goes above the first table. --max-wait and TASKBERTH_MAX_WAIT override it.\n"
            f'max_wait = "{longest // 60:.0f}m"\n'
        )
    for each in advice:
        title = f"[tasks.{_string(glob.escape(each.task))}]"
        reasons = [f"# {printable(reason)}" for reason in each.reasons]
        lines = [title if each.lines else f"# {printable(each.task)}", *reasons, *each.lines]
        blocks.append("".join(f"{line}\n" for line in lines))
    return "\n".join(blocks)


def size_text(mib: int) -> str:
    return f'"{mib}MiB"' if mib % MIB_PER_GIB else f'"{mib // MIB_PER_GIB}GiB"'


def can_be_written(profile: Profile) -> bool:
    """Whether a `fallback` line can give the profile exactly."""
    is_whole = not (profile.memory_mib % MIB_PER_GIB or (profile.wait_seconds or 0) % 60)
    has_wait = profile.wait_seconds is not None or not profile.gpu_type
    has_more = profile.card_needs or profile.max_memory_mib
    return is_whole and has_wait and profile.limits_memory and not has_more


def fallback_line(profiles: Sequence[Profile]) -> str:
    rows = []
    for profile in profiles:
        fields: dict[str, object] = {}
        if profile.gpu_type:
            fields |= {rules.TYPE: _string(profile.gpu_type), rules.COUNT: profile.gpu_count}
            fields[rules.WAIT] = round((profile.wait_seconds or 0) / 60)
        fields |= {rules.CPU: profile.cpus, rules.MEMORY: size_text(profile.memory_mib)}
        rows.append(f"  {{{', '.join(f'{key} = {value}' for key, value in fields.items())}}},\n")
    return f"fallback = [\n{''.join(rows)}]"


def _string(text: str) -> str:
    """JSON leaves some control characters as they are, which TOML and terminals mind."""
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", quoted(text))
