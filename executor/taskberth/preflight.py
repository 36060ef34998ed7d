"""Where each task of a workflow would land on this machine, told before any of them starts."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from taskberth.capacity.plan import Plan, Skipped, Step, make_plan
from taskberth.errors import GpuFault, NoProfileAvailable
from taskberth.machine.machine import Machine
from taskberth.profiles.findings import Finding, Place, RulesBroken, Severity, errors_in
from taskberth.profiles.profile import Profile, show_size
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


class Landing(msgspec.Struct, frozen=True):
    call: str
    profile: str
    usable: bool | None  # None: only the run will tell
    where: str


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
            plan = make_plan(
                request.profiles, machine, machine.settings.gpu_share_mib(request.task)
            )
        except GpuFault as fault:
            problem, _, remedy = str(fault).partition(". ")
            findings.append(
                Finding(severity, "machine", request.task, request.place, problem, remedy)
            )
            landings.append(Landing(request.call, "?", False, "GPU fault"))
            continue
        landings += [_landing(request.call, entry) for entry in plan.entries]
        findings += _machine_findings(request, plan, severity)
    return landings, unique(findings)


def unique(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda found: (found.place.file, found.place.line))


def refuse_if_hopeless(requests: Sequence[TaskRequest], machine: Machine) -> list[Finding]:
    """Raises RulesBroken with all errors. Returns the warnings that a run would not give."""
    findings = assess(requests, machine, sure=["always"])[1]
    if errors_in(findings):
        raise RulesBroken(found for found in findings if found.severity != "note")
    return [found for found in findings if found.severity == "warning" and found.rule != "size"]


def _machine_findings(request: TaskRequest, plan: Plan, severity: Severity) -> list[Finding]:
    task, place = request.task, request.place
    if not plan.steps:
        problem = f"{NoProfileAvailable.code}: {'; '.join(map(str, plan.entries))}"
        remedy = "Add a CPU profile, or see which types are here with `taskberth gpus`"
        return [Finding(severity, "machine", task, place, problem, remedy)]
    remedy = "Ask for less, or raise max_cpus and max_memory"
    return [
        Finding(
            "warning", "size", task, place, f"its {s.profile.label} profile {s.shrinkage}", remedy
        )
        for s in plan.steps
        if s.shrinkage
    ]


def _landing(call: str, entry: Step | Skipped) -> Landing:
    if isinstance(entry, Skipped):
        return Landing(call, entry.profile.label, False, f"skipped, as {entry.reason}")
    parts = [show_size(entry.cpus, entry.memory_mib)]
    if entry.offers:
        cards = ", ".join(card.label for offer in entry.offers for card in offer.cards)
        parts.insert(0, cards + (" standing in" if entry.offers[0].stand_in else ""))
    if entry.wait_seconds is not None:
        parts.append(f"waits {show_seconds(entry.wait_seconds)}")
    return Landing(call, entry.profile.label, True, "; ".join(parts))
