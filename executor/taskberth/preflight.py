"""Where each task of a workflow would land on this machine, told before any of them starts."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

from taskberth.capacity.overrides import plan_for_task, with_most_cards
from taskberth.capacity.plan import Plan, Skipped, Step
from taskberth.errors import GpuFault, NoProfileAvailable, did_you_mean, quoted
from taskberth.machine.machine import Machine
from taskberth.profiles.accelerators import ANY_GPU
from taskberth.profiles.findings import Finding, Place, RulesBroken, Severity, errors_in
from taskberth.profiles.profile import Profile, show_size
from taskberth.runtimes.inventory import local_images
from taskberth.settings import Settings
from taskberth.sources.image_names import ImageNames, cannot_be_pulled
from taskberth.units import show_seconds

# Whether a call is sure to happen: one in a scatter is not if the scatter is empty.
Certainty = Literal["always", "scattered", "conditional"]


class TaskRequest(msgspec.Struct, frozen=True, kw_only=True):
    task: str
    call: str
    place: Place
    certainty: Certainty
    profiles: tuple[Profile, ...] | None  # None if they are wrong, or known only at run time
    findings: Sequence[Finding]
    image: str | None = None  # if it has one that is known by now


class Survey(msgspec.Struct, frozen=True):
    """All that an engine can tell of a workflow and its inputs without running it."""

    tasks: Sequence[TaskRequest]
    findings: Sequence[Finding] = ()  # about the inputs
    uris: Sequence[str] = ()  # that would be downloaded


class Landing(msgspec.Struct, frozen=True):
    call: str
    profile: str
    usable: bool | None  # None: only the run will tell
    where: str


class ImageUse(msgspec.Struct, frozen=True):
    written: str
    used: str
    state: str


def assess(
    requests: Sequence[TaskRequest], machine: Machine, sure: Sequence[Certainty]
) -> tuple[list[Landing], list[Finding]]:
    """That a task cannot run here is an error if its certainty is among `sure`."""
    landings: list[Landing] = []
    findings: list[Finding] = []
    for request in requests:
        findings += request.findings
        if request.profiles is None:
            where = "see the errors" if errors_in(request.findings) else "known at run time"
            landings.append(Landing(request.call, "?", None, where))
            continue
        severity: Severity = "error" if request.certainty in sure else "warning"
        try:
            plan = plan_for_task(request.task, request.profiles, machine)
        except GpuFault as fault:
            problem, _, remedy = str(fault).partition(". ")
            findings.append(
                Finding(severity, "machine", request.task, request.place, problem, remedy)
            )
            landings.append(Landing(request.call, "?", False, "GPU fault"))
            continue
        landings += [_landing(request.call, entry) for entry in plan.entries]
        findings += _machine_findings(request, plan, machine, severity)
    return landings, unique([*findings, *_misspelt_patterns(requests, machine.settings)])


def _misspelt_patterns(requests: Sequence[TaskRequest], settings: Settings) -> Iterator[Finding]:
    """Other patterns that match nothing may be meant for other workflows."""
    tasks = {request.task for request in requests}
    for pattern, _ in settings.tasks:
        last_part = re.split("[.:]", pattern)[-1]
        is_used = any(fnmatchcase(task, pattern) for task in tasks)
        if not is_used and (nearest := did_you_mean(last_part, tasks)):
            problem = f"[tasks.{quoted(pattern)}] matches no task{nearest}"
            remedy = "Use the task's own name, or a pattern"
            yield Finding("warning", "settings", "", Place("settings", 0), problem, remedy)


def unique(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda found: (found.place.file, found.place.line))


def refuse_if_hopeless(
    requests: Sequence[TaskRequest], machine: Machine, gaps: Sequence[Finding] = ()
) -> list[Finding]:
    """Raises RulesBroken with all errors. Returns the warnings that a run would not give."""
    findings = [*gaps, *assess(requests, machine, sure=["always"])[1]]
    findings += assess_images(requests, machine.settings, only_doubtful=True)[1]
    if errors_in(findings):
        raise RulesBroken(found for found in findings if found.severity != "note")
    return [found for found in findings if found.severity == "warning" and found.rule != "size"]


def assess_images(
    requests: Sequence[TaskRequest], settings: Settings, only_doubtful: bool = False
) -> tuple[list[ImageUse], list[Finding]]:
    """Asks the container engine what it has, and no registry."""
    first_use = {each.image: each for each in reversed(requests) if each.image}
    if not first_use or settings.runtime == "host":
        return [], []
    names, uses, findings = ImageNames(settings), [], []
    used = {written: names.rewritten(written) for written in sorted(first_use)}
    doubts = {written: cannot_be_pulled(written, name) for written, name in used.items()}
    used = {written: name for written, name in used.items() if doubts[written] or not only_doubtful}
    here = local_images(settings, used.values()) if used else None
    for written, name in used.items():
        state = "here" if here and name in here else "to be pulled"
        if state != "here" and (doubt := doubts[written]):
            state, request = "unresolved", first_use[written]
            problem = f"the image {name} is not here, and {doubt}"
            remedy = "Pull or build it, or name another in the settings"
            lines = "[images]", f'{quoted(written)} = "an/image:here"'
            findings.append(
                Finding("warning", "image", request.task, request.place, problem, remedy, lines)
            )
        uses.append(ImageUse(written, name, state if here is not None else "no engine answers"))
    return uses, findings


def _machine_findings(
    request: TaskRequest, plan: Plan, machine: Machine, severity: Severity
) -> list[Finding]:
    task, place = request.task, request.place
    if not plan.steps:
        problem = f"{NoProfileAvailable.code}: {'; '.join(map(str, plan.entries))}"
        remedy = "Add a CPU profile, or see which types are here with `taskberth gpus`"
        lines = f"[tasks.{quoted(task)}]", *_mending_lines(plan, machine)
        return [Finding(severity, "machine", task, place, problem, remedy, lines)]
    remedy = "Ask for less, or raise max_cpus and max_memory"
    return [
        Finding(
            "warning", "size", task, place, f"its {s.profile.label} profile {s.shrinkage}", remedy
        )
        for s in plan.steps
        if s.shrinkage
    ]


def _mending_lines(plan: Plan, machine: Machine) -> list[str]:
    """The smallest change that lets a task with no usable profile run here."""
    asked = plan.entries[-1].profile
    fitted = msgspec.structs.replace(
        asked,
        cpus=min(asked.cpus, machine.limits.cpus),
        memory_mib=min(asked.memory_mib, machine.limits.memory_mib),
    )
    lines = []
    if fitted != asked and not machine.settings.shrink:
        lines = [f"cpus = {fitted.cpus}", f'memory = "{fitted.memory_mib}MiB"']
    if not asked.gpu_type:
        return lines
    for gpu_type in (asked.gpu_type, ANY_GPU):
        tried = [msgspec.structs.replace(fitted, gpu_type=gpu_type)]
        if found := with_most_cards(tried, machine):
            lines += [f'gpu_type = "{ANY_GPU}"'] if gpu_type != asked.gpu_type else []
            count = found.steps[0].profile.gpu_count
            return lines + ([f"gpus = {count}"] if count != asked.gpu_count else [])
    return [*lines, "gpus = 0  # if its command can do without"]


def _landing(call: str, entry: Step | Skipped) -> Landing:
    if isinstance(entry, Skipped):
        return Landing(call, entry.profile.label, False, f"skipped, as {entry.reason}")
    parts = [show_size(entry.cpus, entry.memory_mib)]
    if entry.offers:
        cards = ", ".join({card.label: 0 for offer in entry.offers for card in offer.cards})
        parts.insert(0, cards + (" standing in" if entry.offers[0].stand_in else ""))
    if entry.wait_seconds is not None:
        parts.append(f"waits {show_seconds(entry.wait_seconds)}")
    return Landing(call, entry.profile.label, True, "; ".join(parts))
