"""Failures that a user can act on. Each message names the cause and the next step."""

from collections.abc import Iterable
lazy import difflib
lazy import json


class TaskberthError(Exception):
    """The base of every error that is shown without a traceback."""


class UsageError(TaskberthError):
    """A setting, flag or input cannot be used."""


class GpuFault(TaskberthError):
    """The driver or a card is broken, which is not the same as having no GPU."""


class LedgerError(TaskberthError):
    """The machine's ledger cannot be used."""


class LaunchError(TaskberthError):
    """An image could not be had, or a command could not be started."""


class SourceError(TaskberthError):
    """The file or folder at a URI cannot be had."""

    def __init__(
        self,
        message: str,
        settings_lines: Iterable[str] = (),
        is_absent: bool = False,
        is_denied: bool = False,
    ) -> None:
        self.message, self.settings_lines = message, tuple(settings_lines)
        self.is_absent = is_absent  # known not to exist, and not merely out of reach
        self.is_denied = is_denied  # a bucket that forbids listing says so of absent objects too
        lines = "".join(f"\n    {line}" for line in self.settings_lines)
        super().__init__(f"{message}:{lines}" if lines else message)


class TaskFailed(TaskberthError):
    """An attempt failed in a way that no retry may follow."""


class Cancelled(TaskberthError):
    def __str__(self) -> str:
        return "the run was cancelled"


class NoProfileAvailable(TaskberthError):
    """Every profile was skipped or waited for in vain. Never retried."""

    code = "ALL_PROFILES_INSTANCE_RESERVATION_FAILED"

    def __init__(self, task: str, profiles: Iterable[str], remedy: str) -> None:
        self.profiles = tuple(profiles)
        listed = "; ".join(self.profiles)
        super().__init__(f"{self.code}: {task} got none of its profiles. {listed}. {remedy}")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing if no known word is near."""
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" (did you mean {by_lower[near[0]]}?)" if near else ""


def quoted(text: str) -> str:
    """As a TOML string, for the settings that a message suggests."""
    return json.dumps(text, ensure_ascii=False)
