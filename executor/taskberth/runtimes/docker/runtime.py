"""The Docker and Podman runtimes: what one run's containers share."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from taskberth.runs import events
from taskberth.runtimes.base import Allotment, Image, Launch, Owner, required
from taskberth.runtimes.docker.container import Container
from taskberth.runtimes.docker.engine import ENTRY_LABEL, RUN_LABEL, Engine, remove_container
from taskberth.runtimes.docker.holders import Holders
from taskberth.runtimes.docker.images import fetch_image, resolve_image


class DockerRuntime:
    def __init__(
        self,
        engine: Engine,
        owner: Owner,
        many_calls: bool,
        emit: Callable[[events.Event], None],
        cancelled: threading.Event,
    ) -> None:
        if not engine.limits_memory:
            text = f"{engine.title} cannot enforce memory limits here; see `taskberth doctor`"
            emit(events.Notice("warning", text))
        self.name = engine.name
        self.engine, self.emit, self.cancelled = engine, emit, cancelled
        self.engine_id: str | None = engine.id
        self.labels = {RUN_LABEL: owner.run, ENTRY_LABEL: owner.entry_id}
        # For one call, a holder would cost more than it saves.
        pooled = (None, "none") if many_calls else ()
        self._holders = {network: Holders(engine, self.labels, network) for network in pooled}
        self._remover = ThreadPoolExecutor(4, thread_name_prefix="remove")
        self._not_removed: list[str] = []

    def resolve(self, reference: str) -> Image:
        return resolve_image(self.engine, reference, self.emit, self.cancelled)

    def fetch(self, image: Image) -> None:
        fetch_image(self.engine, image, self.emit, self.cancelled)

    def start(self, launch: Launch, image: Image | None, allotment: Allotment) -> Container:
        return Container(self, launch, required(image), allotment)

    def start_held(self, launch: Launch, image: Image, allotment: Allotment) -> Container:
        return Container(self, launch, image, allotment, held=True)

    def holders_for(self, launch: Launch) -> Holders | None:
        # A privileged task could change the namespace for those after it.
        return None if launch.privileged else self._holders.get(launch.network)

    def remove_later(self, container: str) -> None:
        self._remover.submit(self.remove, container)

    def remove(self, container: str) -> None:
        with self.engine.api() as api:
            if not remove_container(api, container):
                self._not_removed.append(container)

    def close(self, thorough: bool) -> bool:
        holders = [container for pool in self._holders.values() for container in pool.close()]
        for container in holders if thorough else ():
            self.remove_later(container)
        self._remover.shutdown()
        with self.engine, self.engine.api() as api:
            return not [name for name in self._not_removed if not remove_container(api, name)]
