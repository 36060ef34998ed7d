"""The real nvidia-ml-py reads from the double what a test put there."""

import json
import textwrap

import pytest

from tests.rig import gpus as nvml

MIB = 1 << 20
PRELUDE = """
import json, os, time
from pynvml import *

def attempt(call, *arguments):
    try:
        return call(*arguments)
    except NVMLError as error:
        return f"error {error.value}"

def report(*values):
    print(json.dumps(values), flush=True)

card = nvmlDeviceGetHandleByIndex
"""


def ask(lab, code, **options):
    script = f"{PRELUDE}\nnvmlInit()\n{textwrap.dedent(code)}"
    return json.loads(lab.run("python", "-c", script, **options).stdout)


def test_no_cards_until_installed(lab):
    answer = ask(lab, "report(nvmlDeviceGetCount(), nvmlSystemGetDriverVersion())")
    assert answer == [0, nvml.DRIVER_VERSION]


def test_identity_and_load(lab, gpus):
    _, l4 = gpus.install("T4", "L4")
    gpus.update(l4, used_mib=1000, utilization=70, compute_mode=nvml.EXCLUSIVE_PROCESS)
    code = f"""
        l4 = nvmlDeviceGetHandleByUUID({l4.uuid!r})
        v1, v2 = nvmlDeviceGetMemoryInfo(l4), nvmlDeviceGetMemoryInfo(l4, nvmlMemory_v2)
        report(nvmlDeviceGetUUID(card(1)), nvmlDeviceGetName(l4),
               nvmlDeviceGetCudaComputeCapability(l4), nvmlDeviceGetComputeMode(l4),
               nvmlDeviceGetUtilizationRates(l4).gpu,
               [v1.total, v1.used, v1.free], [v2.total, v2.reserved, v2.used, v2.free])
    """
    *facts, v1, v2 = ask(lab, code)
    total, reserved, used = l4.memory_mib * MIB, l4.reserved_mib * MIB, 1000 * MIB
    assert facts == [l4.uuid, "NVIDIA L4", [8, 9], 3, 70]
    assert v1 == [total, reserved + used, total - reserved - used]
    assert v2 == [total, reserved, used, total - reserved - used]


def test_process_lists(lab, gpus):
    gpus.install("L4", compute_processes=[(11, 2), (12, None)], graphics_processes=[(13, 1)])
    code = """
        lists = nvmlDeviceGetComputeRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses
        report(*[[(p.pid, p.usedGpuMemory) for p in read(card(0))] for read in lists])
    """
    assert ask(lab, code) == [[[11, 2 * MIB], [12, None]], [[13, MIB]]]


def test_mig_slices(lab, gpus):
    a100, _ = gpus.install("A100", "L4")
    _, small = gpus.partition(a100, "3g.20gb", "1g.5gb")
    code = """
        small = nvmlDeviceGetMigDeviceHandleByIndex(card(0), 1)
        report(nvmlDeviceGetCount(), nvmlDeviceGetMigMode(card(0)),
               nvmlDeviceGetMaxMigDeviceCount(card(0)),
               attempt(nvmlDeviceGetMigDeviceHandleByIndex, card(0), 2),
               attempt(nvmlDeviceGetMigMode, card(1)),
               nvmlDeviceGetUUID(small), nvmlDeviceGetMemoryInfo(small).total)
    """
    expected = [2, [1, 1], 7, "error 6", "error 3", small.uuid, small.memory_mib * MIB]
    assert ask(lab, code) == expected


def test_links_between_cards(lab, gpus):
    gpus.install("H100", "H100", nvlink_group=1, pcie_switch=1)
    gpus.install("H100", numa_node=1)
    code = """
        report(*[(nvmlDeviceGetP2PStatus(card(0), card(i), NVML_P2P_CAPS_INDEX_NVLINK),
                  nvmlDeviceGetTopologyCommonAncestor(card(0), card(i))) for i in (1, 2)])
    """
    assert ask(lab, code) == [[0, 10], [5, 50]]


def test_one_cards_faults_leave_the_others_alone(lab, gpus):
    gpus.install("L4", error=nvml.GPU_IS_LOST)
    gpus.install("L4", supports_memory=False, supports_processes=False)
    [old] = gpus.install("L4", supports_memory_v2=False)
    code = """
        report(attempt(card, 0), attempt(nvmlDeviceGetMemoryInfo, card(1)),
               attempt(nvmlDeviceGetComputeRunningProcesses, card(1)),
               attempt(nvmlDeviceGetMemoryInfo, card(2), nvmlMemory_v2),
               nvmlDeviceGetMemoryInfo(card(2)).total)
    """
    assert ask(lab, code) == ["error 15", "error 3", "error 3", "error 3", old.memory_mib * MIB]


@pytest.mark.parametrize("code", [nvml.DRIVER_NOT_LOADED, nvml.VERSION_MISMATCH])
def test_broken_driver(lab, gpus, code):
    gpus.fail(code)
    result = lab.run("python", "-c", f"{PRELUDE}\nreport(attempt(nvmlInit))")
    assert json.loads(result.stdout) == [f"error {code}"]


def test_a_running_process_sees_changes(lab, gpus):
    first, second = gpus.install("T4", "L4")
    loop = """
nvmlInit()
l4 = card(1)
while True:
    report(attempt(nvmlDeviceGetCount), attempt(nvmlDeviceGetName, l4))
    time.sleep(0.01)
"""
    watcher = lab.start("python", "-c", PRELUDE + loop)
    watcher.wait_for_stdout('[2, "NVIDIA L4"]')
    gpus.remove(first)
    watcher.wait_for_stdout('[1, "NVIDIA L4"]')
    gpus.update(second, error=nvml.NO_PERMISSION)
    watcher.wait_for_stdout('[1, "error 4"]')
    gpus.fail(nvml.UNKNOWN_ERROR)
    watcher.wait_for_stdout('["error 999", "error 999"]')
    assert watcher.running


def test_another_user_sees_the_cards(lab, gpus):
    [card] = gpus.install("L4")
    assert ask(lab, "report(os.getuid(), nvmlDeviceGetUUID(card(0)))", user=61001) == [
        61001,
        card.uuid,
    ]
