"""Where the use of a running command can be measured."""

from collections.abc import Sequence

import msgspec


class Footprint(msgspec.Struct, frozen=True):
    pids: Sequence[int]  # as the engine numbers them; with a container id, one is enough
    container_id: str | None = None  # of a container with a cgroup, whose path holds this id
