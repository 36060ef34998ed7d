"""A task's plan, once the user's settings have changed what it asks for."""

from collections.abc import Sequence

import msgspec

from taskberth.capacity.plan import Plan, make_plan
from taskberth.machine.machine import Machine
from taskberth.profiles.profile import Profile


def plan_for_task(task: str, profiles: Sequence[Profile], machine: Machine) -> Plan:
    changes = machine.settings.for_task(task)
    profiles = changes.applied_to(profiles)
    plan = make_plan(profiles, machine, changes.gpu_memory)
    if machine.settings.shrink_gpus and not any(step.offers for step in plan.steps):
        return with_most_cards(profiles, machine, changes.gpu_memory) or plan
    return plan


def with_most_cards(
    profiles: Sequence[Profile], machine: Machine, share_mib: int | None = None
) -> Plan | None:
    """The plan with the most cards that this machine can give, if it can give any."""
    asked = max(profile.gpu_count for profile in profiles)
    for most in range(min(asked, len(machine.cards)), 0, -1):
        fewer = [msgspec.structs.replace(p, gpu_count=min(p.gpu_count, most)) for p in profiles]
        plan = make_plan(fewer, machine, share_mib)
        if any(step.offers for step in plan.steps):
            return plan
    return None
