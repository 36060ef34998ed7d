"""Run commands on reserved GPUs, with ordered fallback and a call cache. See docs/python-api.md.

Engines for workflow languages use `taskberth.plugin_api`.
"""

lazy from taskberth.command import Command, CommandResult, run_command
lazy from taskberth.errors import NoProfileAvailable, TaskberthError
lazy from taskberth.reservation import Request, Reservation, reserve
lazy from taskberth.settings import Settings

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
