"""The file through which tests tell the NVML double what to report. Layouts mirror nvml.c."""

from ctypes import Structure, c_char, c_uint32, c_uint64

MAX_DEVICES = 64
MAX_PROCESSES = 8
_MIB = 1 << 20
_NOT_AVAILABLE = 2**64 - 1
_Text = c_char * 96


class _Process(Structure):
    _fields_ = (("pid", c_uint32), ("used", c_uint64))


class _ProcessList(Structure):
    _fields_ = (("count", c_uint32), ("entries", _Process * MAX_PROCESSES))


class _Device(Structure):
    _fields_ = (
        ("uuid", _Text),
        ("name", _Text),
        ("total", c_uint64),
        ("reserved", c_uint64),
        ("used", c_uint64),
        ("serial", c_uint32),
        ("parent", c_uint32),
        ("error", c_uint32),
        ("major", c_uint32),
        ("minor", c_uint32),
        ("compute_mode", c_uint32),
        ("utilization", c_uint32),
        ("supports_mig", c_uint32),
        ("mig_enabled", c_uint32),
        ("mig_slot", c_uint32),
        ("supports_memory", c_uint32),
        ("supports_memory_v2", c_uint32),
        ("supports_processes", c_uint32),
        ("nvlink_group", c_uint32),
        ("pcie_switch", c_uint32),
        ("numa_node", c_uint32),
        ("compute", _ProcessList),
        ("graphics", _ProcessList),
    )


class _Driver(Structure):
    _fields_ = (("version", _Text), ("init_error", c_uint32), ("call_error", c_uint32))


def encode(cards, *, driver_version, init_error, call_error):
    devices = []
    for card in cards:
        devices.append(_device(card))
        devices += [_device(piece, card.serial, slot) for slot, piece in enumerate(card.slices)]
    if len(devices) > MAX_DEVICES:
        raise ValueError(f"the double holds at most {MAX_DEVICES} cards and slices")
    driver = _Driver(driver_version.encode(), init_error, call_error)
    return b"".join(map(bytes, [driver, *devices]))


def _device(card, parent=0, mig_slot=0):
    return _Device(
        uuid=card.uuid.encode(),
        name=card.name.encode(),
        total=card.memory_mib * _MIB,
        reserved=card.reserved_mib * _MIB,
        used=card.used_mib * _MIB,
        serial=card.serial,
        parent=parent,
        error=card.error,
        major=card.compute_capability[0],
        minor=card.compute_capability[1],
        compute_mode=card.compute_mode,
        utilization=card.utilization,
        supports_mig=card.supports_mig,
        mig_enabled=card.mig_enabled,
        mig_slot=mig_slot,
        supports_memory=card.supports_memory,
        supports_memory_v2=card.supports_memory_v2,
        supports_processes=card.supports_processes,
        nvlink_group=card.nvlink_group,
        pcie_switch=card.pcie_switch,
        numa_node=card.numa_node,
        compute=_process_list(card.compute_processes),
        graphics=_process_list(card.graphics_processes),
    )


def _process_list(processes):
    if len(processes) > MAX_PROCESSES:
        raise ValueError(f"the double lists at most {MAX_PROCESSES} processes of a kind")
    entries = tuple((pid, _NOT_AVAILABLE if mib is None else mib * _MIB) for pid, mib in processes)
    return _ProcessList(len(entries), entries)
