"""The cards as NVML shows them. A reading that NVML does not support is None, never zero."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec
import pynvml

from taskberth.errors import GpuFault
from taskberth.machine.cards import Card, CardUuid
from taskberth.units import MIB

_UNSUPPORTED = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)
_NO_GPU_HINT = "To run with no GPU, set CUDA_VISIBLE_DEVICES to the empty string"

# Below a CUDA context's size, and above that of an idle MPS server.
_COMPUTING_MIB = 100
# What a desktop with large screens and a browser may hold. More is a game or a renderer.
_MOST_DISPLAY_MIB = 2048


class Reading(msgspec.Struct, frozen=True):
    """A card at this moment."""

    used_mib: int | None = None
    display_mib: int = 0  # the part of `used_mib` that a desktop holds
    computing_pids: tuple[int, ...] = ()
    prohibited: bool = False
    fault: str | None = None
    mib_by_pid: dict[int, int | None] = {}  # of all that compute

    def in_use(self, threshold_mib: int) -> bool:
        return bool(self.computing_pids) or (self.used_mib or 0) - self.display_mib >= threshold_mib


class Activity(msgspec.Struct, frozen=True):
    """The work on a card at this moment, whoever's it is. A desktop's memory is left out."""

    load_percent: int | None = None
    used_mib: int | None = None
    mib_by_pid: dict[int, int | None] = {}


class Nvml:
    """Raises GpuFault for a broken driver. A machine with no driver has no cards."""

    def __init__(self) -> None:
        self.cards: list[Card] = []
        self.faults: dict[int, str] = {}  # by index, of cards that could not even be identified
        self.driver: str | None = None
        self._handles: dict[CardUuid, Any] = {}
        self._parents: dict[CardUuid, Any] = {}
        try:
            pynvml.nvmlInit()
            self.driver = _if_supported(pynvml.nvmlSystemGetDriverVersion)
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                raise _driver_fault(error) from None
            if os.path.exists("/dev/nvidiactl"):
                raise GpuFault(
                    "this machine has an NVIDIA device, but libnvidia-ml.so.1 was not found. "
                    f"Install the driver's utilities. {_NO_GPU_HINT}"
                ) from None
            return
        withheld = 0  # CUDA does not number these, so CUDA_VISIBLE_DEVICES does not either
        for position in range(count):
            index = position - withheld
            try:
                self.cards += self._probe(pynvml.nvmlDeviceGetHandleByIndex(position), index)
            except pynvml.NVMLError as error:
                # No permission means that a cgroup keeps the card from us, as under Slurm.
                if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
                    withheld += 1
                else:
                    self.faults[index] = f"GPU {index}: {error}"

    def _probe(self, parent: Any, index: int) -> list[Card]:
        capability = _if_supported(pynvml.nvmlDeviceGetCudaComputeCapability, parent)
        mig_mode = _if_supported(pynvml.nvmlDeviceGetMigMode, parent)
        mode = _if_supported(pynvml.nvmlDeviceGetComputeMode, parent)
        shareable = mode != pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        cards = []
        for handle in _slices(parent) if mig_mode and mig_mode[0] else [parent]:
            uuid = CardUuid(pynvml.nvmlDeviceGetUUID(handle))
            memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
            total_mib = memory.total // MIB if memory else None
            model = pynvml.nvmlDeviceGetName(handle)
            cards.append(Card(uuid, index, model, total_mib, capability, shareable))
            self._handles[uuid], self._parents[uuid] = handle, parent
        return cards

    def read(self, uuid: CardUuid) -> Reading:
        handle = self._handles[uuid]
        try:
            # The first version counts the driver's own reserve as used.
            memory = _if_supported(
                pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2
            ) or _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
            mode = _if_supported(pynvml.nvmlDeviceGetComputeMode, self._parents[uuid])
            computing = _processes(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
            drawing = _processes(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle)
        except pynvml.NVMLError as error:
            return Reading(fault=str(error))
        # A process on both lists may be a browser or a renderer, so its memory decides.
        display_mib = sum(mib or 0 for pid, mib in drawing.items() if pid not in computing)
        return Reading(
            used_mib=memory.used // MIB if memory else None,
            display_mib=min(display_mib, _MOST_DISPLAY_MIB),
            computing_pids=tuple(
                pid
                for pid, mib in computing.items()
                if pid not in drawing and (mib is None or mib >= _COMPUTING_MIB)
            ),
            prohibited=mode == pynvml.NVML_COMPUTEMODE_PROHIBITED,
            mib_by_pid=computing,
        )

    def activity(self, uuid: CardUuid) -> Activity:
        reading, load = self.read(uuid), None
        with contextlib.suppress(pynvml.NVMLError):  # a MIG slice has none
            load = pynvml.nvmlDeviceGetUtilizationRates(self._handles[uuid]).gpu
        used = None if reading.used_mib is None else max(0, reading.used_mib - reading.display_mib)
        return Activity(load, used, reading.mib_by_pid)

    @cached_property
    def cuda_version(self) -> tuple[int, int] | None:
        """The newest CUDA that the driver supports."""
        try:
            version = _if_supported(pynvml.nvmlSystemGetCudaDriverVersion)
        except pynvml.NVMLError as error:
            raise _driver_fault(error) from None
        return (version // 1000, version % 1000 // 10) if version else None

    def distances(self, cards: Sequence[Card]) -> dict[frozenset[CardUuid], int]:
        """For each pair of whole cards: 0 for NVLink, and more for each PCIe level between."""
        whole = [card.uuid for card in cards if not card.is_slice]
        return {frozenset(pair): self._distance(*pair) for pair in itertools.combinations(whole, 2)}

    def _distance(self, first: CardUuid, second: CardUuid) -> int:
        pair = self._handles[first], self._handles[second]
        try:
            link = _if_supported(
                pynvml.nvmlDeviceGetP2PStatus, *pair, pynvml.NVML_P2P_CAPS_INDEX_NVLINK
            )
            if link == pynvml.NVML_P2P_STATUS_OK:
                return 0
            return 100 + int(pynvml.nvmlDeviceGetTopologyCommonAncestor(*pair))
        except pynvml.NVMLError:
            return 100 + int(pynvml.NVML_TOPOLOGY_SYSTEM)


def _driver_fault(error: Exception) -> GpuFault:
    return GpuFault(
        f"the NVIDIA driver does not answer: {error}. Check it with nvidia-smi; after a driver "
        f"upgrade, reboot. {_NO_GPU_HINT}"
    )


def _slices(parent: Any) -> Iterator[Any]:
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        try:
            yield pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, slot)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                raise


def _processes(query: Callable[..., Any], handle: Any) -> dict[int, int | None]:
    """MiB by process id."""
    try:
        listed = _if_supported(query, handle) or ()
    except pynvml.NVMLError as error:
        # The list needs privileges on a MIG slice, and may outgrow the buffer between two calls.
        if error.value in (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_INSUFFICIENT_SIZE):
            return {}
        raise
    return {p.pid: None if p.usedGpuMemory is None else p.usedGpuMemory // MIB for p in listed}


def _if_supported(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _UNSUPPORTED:
            return None
        raise
