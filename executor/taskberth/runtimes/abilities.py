"""What a runtime is, and what it cannot enforce."""

import msgspec

from taskberth.runtimes.apptainer.program import Program
from taskberth.runtimes.choice import open_engine
from taskberth.settings import Settings

_OF_ANY_PROCESS = (
    "cannot hide other cards from a GPU task: CUDA_VISIBLE_DEVICES names its own",
    "cannot stop a short spike of memory: the limit is checked twice a second",
    "cannot weigh cores: they are only booked",
)
_OF_THE_HOST = ("cannot keep a task from your files, its inputs or the network", *_OF_ANY_PROCESS)
_OF_APPTAINER = (
    *_OF_ANY_PROCESS,
    "cannot give a task a private network with a route out: it has this machine's, or none",
    "cannot run a task as the image's user, or set the size of /dev/shm",
)


class Abilities(msgspec.Struct, frozen=True):
    title: str
    by_design: tuple[str, ...] = ()  # what it cannot do anywhere
    as_set_up: tuple[str, ...] = ()  # what it cannot do here, each with its remedy


def abilities(name: str, settings: Settings) -> Abilities:
    """Raises LaunchError if the runtime cannot be used."""
    if name == "host":
        return Abilities("the host, with no containers", _OF_THE_HOST)
    if name == "apptainer":
        program = Program()
        return Abilities(f"{program.title} {program.version}", _OF_APPTAINER)
    with open_engine(name, settings.host_paths) as engine:
        title = f"{engine.title} {engine.version}{', rootless' * engine.rootless}"
        no_groups = "cannot give a task your other groups: it reads inputs as you alone"
        return Abilities(title, (no_groups,) * engine.rootless, tuple(engine.limitations()))
