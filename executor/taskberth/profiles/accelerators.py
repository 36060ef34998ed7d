"""The accelerator types of AWS HealthOmics."""

import msgspec


class Accelerator(msgspec.Struct, frozen=True):
    reported_mib: int  # as NVML reports it, which is less than the nominal size
    capability_major: int
    default_cpus: int  # the smallest AWS instance with this card
    default_memory_gib: int


T4, A10G, L4, L40S = "nvidia-tesla-t4", "nvidia-tesla-a10g", "nvidia-l4", "nvidia-l40s"

ACCELERATORS = {
    T4: Accelerator(15360, 7, 4, 16),
    A10G: Accelerator(23028, 8, 4, 16),
    L4: Accelerator(23034, 8, 4, 16),
    L40S: Accelerator(46068, 8, 4, 32),
}

# Members stand in the order in which HealthOmics tries them.
BUNDLES = {
    "nvidia-tesla-t4-a10g": (T4, A10G),
    "nvidia-l4-a10g": (A10G, L4),
    "nvidia-t4-a10g-l4": (L4, A10G, T4),
}

HEALTHOMICS_TYPES = (*ACCELERATORS, *BUNDLES)

ANY_GPU = "any"


def members(gpu_type: str) -> tuple[str, ...]:
    """Of a bundle, or of an expanded search's comma list."""
    names = (name.strip() for name in gpu_type.split(","))
    return tuple(dict.fromkeys(each for name in names for each in BUNDLES.get(name, (name,))))


def default_wait_minutes(gpu_type: str) -> int:
    """Also the shortest wait that HealthOmics accepts without a warning."""
    return 30 if gpu_type in BUNDLES else 20


def smallest_instance(gpu_type: str) -> Accelerator:
    """Local type names have no instance, and take the smallest of all."""
    return ACCELERATORS.get(members(gpu_type)[0], ACCELERATORS[T4])
