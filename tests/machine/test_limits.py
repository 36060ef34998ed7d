import os
from types import SimpleNamespace

import psutil
import pytest

from taskberth.machine import limits
from taskberth.machine.limits import Limits, cgroup_limits, find_limits
from taskberth.settings import Settings
from taskberth.units import GIB


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (
            "0::/ci.slice/job:7\n",
            {
                "ci.slice/cpu.max": "250000 100000",
                "ci.slice/memory.max": "4096",
                "ci.slice/job:7/cpu.max": "max 100000",
                "ci.slice/job:7/memory.max": "max",
                "other.slice/memory.max": "1",
            },
            ([3], [4096]),
        ),
        (
            "5:pids:/job\n4:memory:/job\n3:cpu,cpuacct:/job\n",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "8192",
            },
            ([1], [8192]),
        ),
        ("4:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": "512"}, ([], [512])),
        ("", {}, ([], [])),
    ],
    ids=["v2", "v1", "v1 in a container", "none"],
)
def test_the_limits_of_a_cgroup_and_its_ancestors(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n" * (name != "membership"))
    assert cgroup_limits(tmp_path / "membership", tmp_path) == expected


@pytest.mark.parametrize(
    ("cgroup", "settings", "expected"),
    [
        (([], []), {}, Limits(16, 60 * 1024, 8, 60 * 1024)),
        (([4, 6], [10 * GIB, 2**63]), {}, Limits(16, 60 * 1024, 4, 9 * 1024)),
        (([], [GIB // 2]), {}, Limits(16, 60 * 1024, 8, 486)),
        (([4], [GIB]), {"max_cpus": 99, "max_memory": 2**20}, Limits(99, 2**20, 99, 2**20)),
    ],
    ids=["affinity", "cgroup", "under 1 GiB", "settings"],
)
def test_a_run_is_held_to_its_part_of_the_machine(monkeypatch, cgroup, settings, expected):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr(psutil, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(limits, "cgroup_limits", lambda: cgroup)
    assert find_limits(Settings(**settings)) == expected


def test_a_task_shrinks_to_the_callers_affinity(lab):
    pinned = "taskset", "--cpu-list", min(os.sched_getaffinity(0))
    show = "printenv", "TASKBERTH_TASK_CPUS"
    result = lab.run(*pinned, "taskberth", "exec", "--cpus", "2", "--", *show)
    assert result.stdout == "1\n"
    assert "shrinks from 2 cores" in result.stderr
