"""Clears away the containers of a run that was killed."""

from taskberth.runtimes.docker import ownership
from taskberth.runtimes.docker.engine import (
    ENGINE_ERRORS,
    ENTRY_LABEL,
    RUN_LABEL,
    Engine,
    remove_container,
)
from taskberth.runtimes.folders import take_back


def stop_orphans(engine: Engine, run: str, entry_id: str) -> bool:
    """Remove a dead run's containers, and give their files back. False if some may still run.

    Only containers that themselves name the dead entry's file are touched, so a forged entry
    cannot have another run's containers killed.
    """
    try:
        with engine.api() as api:
            found = api.containers(all=True, filters={"label": f"{RUN_LABEL}={run}"})
            ours = [item for item in found if item["Labels"].get(ENTRY_LABEL) == entry_id]
            gone = [remove_container(api, item["Id"]) for item in ours]
    except ENGINE_ERRORS:
        return False
    for item in ours:
        owner = item["Labels"].get(ownership.OWNER_LABEL)
        for mount in item.get("Mounts") or ():
            if owner and mount["Destination"] == ownership.FOLDER:
                labels = {RUN_LABEL: run, ENTRY_LABEL: entry_id}
                ownership.chown_in_container(
                    engine, item["ImageID"], mount["Source"], owner, labels
                )
                if owner == engine.caller and engine.shares_our_paths:
                    take_back(mount["Source"])  # opens the folders that the task shut
    return all(gone) and all(item in ours or item["State"] == "exited" for item in found)
