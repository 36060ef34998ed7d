"""A real CUDA task's load and memory, as a report gives them."""

import json
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_gpu

HELD_MIB, MOST_CONTEXT_MIB = 2048, 1500
# A kernel that spins, in PTX, which the driver compiles for whatever card this is.
SPIN = """
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin() {
    .reg .u64 now, end;
    .reg .pred more;
    mov.u64 end, %clock64;
    add.u64 end, end, 100000000;
AGAIN:
    mov.u64 now, %clock64;
    setp.lt.u64 more, now, end;
    @more bra AGAIN;
    ret;
}
"""
WORK = f"""
import ctypes, sys, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
from cuda_probe import call, devices, fill

cuda = ctypes.CDLL("libcuda.so.1")
fill(cuda, next(devices(cuda)), {HELD_MIB})
module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
call(cuda, "cuModuleLoadData", ctypes.byref(module), {SPIN.encode()!r})
call(cuda, "cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
end = time.monotonic() + 6
while time.monotonic() < end:
    call(cuda, "cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    call(cuda, "cuCtxSynchronize")
"""


def report_of(lab, *words):
    lab.run("taskberth", "exec", "--gpu", "any", *words)
    report = json.loads(lab.run("taskberth", "report", "--json").stdout)
    (attempt,) = report["history"]["calls"][0]["attempts"]
    (usage,) = attempt["usage"]["cards"].values()
    print(usage)
    return usage, report["settings"]


def test_a_busy_tasks_load_and_memory_are_seen(lab, card):
    usage, _ = report_of(lab, "--", sys.executable, "-c", WORK)
    assert HELD_MIB <= usage["peak_memory_mib"] <= HELD_MIB + MOST_CONTEXT_MIB
    if card["uuid"].startswith("GPU-"):  # a slice has no load
        assert usage["peak_load_percent"] >= 90
        assert usage["mean_load_percent"] >= 40


def test_a_task_that_leaves_its_card_idle_is_told_so(lab, card):
    usage, settings = report_of(lab, "--", "sleep", "4")
    assert ("gpus = 0" in settings) == card["uuid"].startswith("GPU-"), usage


def test_a_share_has_its_own_memory_or_none_and_no_load(lab, card):
    usage, _ = report_of(lab, "--gpu-memory", "4GiB", "--", sys.executable, "-c", WORK)
    assert "mean_load_percent" not in usage
    assert HELD_MIB <= usage.get("peak_memory_mib", HELD_MIB) <= HELD_MIB + MOST_CONTEXT_MIB
