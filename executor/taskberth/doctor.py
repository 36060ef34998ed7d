"""Checks of the set-up, each failure with its remedy."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from taskberth.cache.files import Unusable, why
from taskberth.cache.locations import locate
from taskberth.cache.store import Store
from taskberth.capacity.entry import Entry
from taskberth.capacity.folder import OwnEntry
from taskberth.capacity.location import find_ledger, mount_of, privacy_problem
from taskberth.capacity.status import read_status
from taskberth.errors import TaskberthError
from taskberth.machine.cluster import Cluster
from taskberth.machine.machine import Machine
from taskberth.machine.slurm_client import SlurmError, ask_slurm
from taskberth.profiles.profile import show_size
from taskberth.runs.record import new_run_id
from taskberth.runtimes.abilities import abilities
from taskberth.runtimes.choice import open_engine, runtime_name
from taskberth.runtimes.docker.toolkit import gpu_problem
from taskberth.slurm.controller import JobSize
from taskberth.units import counted, show_bytes

Verdict = Literal["ok", "note", "warning", "failed"]
_Said = Iterator[tuple[Verdict, str]]
_LOCAL_FILE_SYSTEMS = ("btrfs", "ext3", "ext4", "overlay", "tmpfs", "xfs", "zfs")


class Diagnosis(msgspec.Struct, frozen=True):
    check: str
    verdict: Verdict
    detail: str


def diagnose(machine: Machine) -> Iterator[Diagnosis]:
    checks: dict[str, Callable[[Any], _Said]]
    if isinstance(machine, Cluster):
        checks = {"slurm": _slurm, "folder": _shared_folder, "engine": _engine}
    else:
        checks = {
            "machine": _machine,
            "driver": _driver,
            "engine": _engine,
            "toolkit": _toolkit,
            "ledger": _ledger,
        }
    for name, check in (checks | {"cache": _cache, "state": _state}).items():
        try:
            yield from (Diagnosis(name, *said) for said in check(machine))
        except TaskberthError as error:
            yield Diagnosis(name, "failed", str(error))


def _machine(machine: Machine) -> _Said:
    yield "ok", f"a run may use {show_size(machine.limits.cpus, machine.limits.memory_mib)}"


def _driver(machine: Machine) -> _Said:
    if machine.cards:
        yield "ok", f"version {machine.nvml.driver}, with {counted(len(machine.cards), 'card')}"
    elif not machine.faults:
        yield "warning", f"{machine.why_no_cards}, so only CPU profiles will run"
    faults = list(machine.faults)
    for card in machine.cards:
        if (reading := machine.read(card.uuid)).fault:
            faults.append(f"{card.label}: {reading.fault}")
        elif reading.prohibited:
            remedy = f"To use it: nvidia-smi -i {card.index} -c DEFAULT"
            yield "warning", f"{card.label} is in the prohibited compute mode. {remedy}"
    for fault in faults:
        yield "failed", f"{fault}. Check it with nvidia-smi; a lost card needs a reboot"


def _slurm(cluster: Cluster) -> _Said:
    """Has the controller judge the smallest job of each kind, and submits none."""
    site, kinds = cluster.settings.slurm, [cluster.cpu_kind, *cluster.gpu_kinds]
    for kind in kinds:
        what = f"{kind.gpu_type or ('any' if kind.gres else 'cpu')} is {kind.label}"
        size = JobSize.of(kind, 1 if kind.gres else 0, 1, 1, site.time)
        try:
            ask_slurm("sbatch", "--test-only", *size.flags(site.options), script="#!/bin/sh\n")
        except SlurmError as error:
            yield "failed", f"{what}, but {error}. See sinfo, or mend [slurm] in the settings"
        else:
            yield "ok", what
    if not cluster.gpu_kinds:
        yield "warning", "the cluster has no GRES named gpu, so only CPU profiles will run"
    yield "note", "the nodes' drivers and runtimes are not tried. To do that, use taskberth exec"


def _shared_folder(cluster: Cluster) -> _Said:
    folder = cluster.settings.slurm.shared_folder(cluster.settings.state_folder)
    yield _writable(folder, "", "folder under [slurm]")
    for path in (folder, Path(sys.prefix)):
        _, _, kind = mount_of(os.path.realpath(path), "/proc/self/mountinfo")
        if kind in _LOCAL_FILE_SYSTEMS:
            text = f"{path} is on this machine's own {kind}, and the nodes need it"
            yield "warning", f"{text}. Unless they mount it from here, use a shared file system"


def _engine(machine: Machine) -> _Said:
    found = abilities(runtime_name(machine.settings, ""), machine.settings)
    yield "ok", found.title
    yield from (("note", f"it {text}") for text in found.by_design)
    yield from (("warning", f"it {text}") for text in found.as_set_up)


def _toolkit(machine: Machine) -> _Said:
    """Apptainer and the host use the driver's own files, and need no toolkit."""
    try:
        name = runtime_name(machine.settings, "")
        if name not in ("docker", "podman") or not machine.cards:
            return
        engine = open_engine(name, machine.settings.host_paths)
    except TaskberthError:
        return  # told above
    with engine:
        tried, problem = gpu_problem(engine, uuid := machine.cards[0].uuid)
    if not tried:
        yield "warning", f"not tried, as {engine.title} has no image here. Pull any, and ask again"
    elif problem:
        yield "failed", problem
    else:
        how = "as a CDI device" if engine.uses_cdi([uuid]) else "through NVIDIA's hook"
        yield "ok", f"{engine.title} hands a GPU to a container, {how}"


def _ledger(machine: Machine) -> _Said:
    location = find_ledger(machine.settings)
    probe = Entry(run=new_run_id(), name="doctor", limits=machine.limits)
    OwnEntry(location, probe).close(keep=False)
    mode = location.path.stat().st_mode
    users = "all users" if mode & stat.S_IWOTH else "its group" if mode & stat.S_IWGRP else None
    if problem := privacy_problem(location):
        yield "failed", problem
    elif location.nested:
        yield "ok", f"{location.path} is private to the grant that this runs under"
    elif not users:
        yield "warning", f"only its owner can join {location.path}. Share it: chmod 1777 on it"
    elif mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
        yield "warning", f"users can delete each other's entries in {location.path}. Do chmod +t"
    else:
        yield "ok", f"{location.path} is open to {users}"
    status = read_status(machine)
    for run in dict.fromkeys(h.run for h in status.holders if h.state == "killed"):
        yield "warning", f"the killed run {run} still has bookings. The next run clears them"


def _cache(machine: Machine) -> _Said:
    if machine.settings.no_cache:
        yield "ok", "turned off"
        return
    folder = locate(machine.settings.cache)
    try:
        behavior = machine.settings.cache_behavior or Store(folder).config.behavior
    except (OSError, Unusable) as error:
        yield "failed", f"{why(error)}. Mend that, or choose another cache with --cache"
        return
    yield _writable(folder, f" ({behavior})", "TASKBERTH_CACHE")


def _state(machine: Machine) -> _Said:
    yield _writable(machine.settings.state_folder, "", "TASKBERTH_STATE_DIR")


def _writable(folder: Path, detail: str, variable: str) -> tuple[Verdict, str]:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return "failed", f"cannot write in {folder}. Mend its permissions, or set {variable}"
    disk = os.statvfs(nearest)
    return "ok", f"{folder}{detail}, with {show_bytes(disk.f_bavail * disk.f_frsize)} free"
