"""Run commands on reserved GPUs, with ordered fallback and a call cache. See docs/python-api.md.

Engines for workflow languages use `taskberth.plugin_api`.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for it would slow every start, stock miniwdl's too
if TYPE_CHECKING:
    from taskberth.command import Command, CommandResult, run_command
    from taskberth.errors import NoProfileAvailable, TaskberthError
    from taskberth.reservation import Request, Reservation, reserve
    from taskberth.settings import Settings

__all__ = [
    "Command",
    "CommandResult",
    "NoProfileAvailable",
    "Request",
    "Reservation",
    "Settings",
    "TaskberthError",
    "reserve",
    "run_command",
]


def __getattr__(name: str) -> object:
    for module in ("errors", "settings", "reservation", "command") if name in __all__ else ():
        if found := getattr(import_module(f"taskberth.{module}"), name, None):
            return found
    raise AttributeError(f"module 'taskberth' has no attribute {name!r}")
