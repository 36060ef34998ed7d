"""What sinfo prints at sites unlike the tests' own."""

import time

import msgspec
import pytest

from taskberth.capacity.plan import Plan, make_plan
from taskberth.errors import NoProfileAvailable
from taskberth.machine.cluster import Cluster
from taskberth.settings import Settings
from taskberth.settings.slurm import SlurmSettings
from taskberth.slurm.scheduler import SlurmScheduler
from tests.capacity.support import GIB, cpu, gpu

LISTING = """\
CLUSTER: somewhere
empty|infinite|0|0|(null)
short*|4:00:00|32|128000|(null)
short*|4:00:00|16|512000|(null)
debug|15:00|64|256000|gpu:nvidia_a100-sxm4-80gb:4(S:0-1),shard:16
accel|2-00:00:00|64|256000|gpu:nvidia_a100-sxm4-80gb:4(S:0,2),mps:400
accel|2-00:00:00|8|30000|gpu:tesla_t4:no_consume:1
old|infinite|12|64000|gpu:2
bare|infinite|4|1|(null)
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Its sbatch refuses every job, and gives its own flags as the reason."""
    for name, script in {"sinfo": f"echo '{LISTING}'", "sbatch": 'echo "$*" >&2; exit 1'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return Cluster(Settings(state_dir=tmp_path))


def flags_for(step, cluster):
    scheduler = SlurmScheduler("run", cluster, lambda event: None)
    with pytest.raises(NoProfileAvailable) as refusal:
        scheduler.reserve(Plan((step,)), "call", time.monotonic(), timeout=None, expect=None)
    scheduler.close(containers_remain=False)
    return str(refusal.value)


def test_types_come_from_gres_names(cluster):
    assert [(kind.gpu_type, kind.gres, kind.partition) for kind in cluster.gpu_kinds] == [
        ("nvidia-a100", "gpu:nvidia_a100-sxm4-80gb", "accel"),
        ("nvidia-tesla-t4", "gpu:tesla_t4", "accel"),
        (None, "gpu", "old"),
    ]


def test_a_size_fits_one_node(cluster):
    steps = make_plan([gpu("nvidia-t4-a10g-l4", cpus=16, gib=64), cpu(32, 200)], cluster).steps
    assert [(step.cpus, step.memory_mib) for step in steps] == [(8, 30000), (16, 200 * GIB)]


@pytest.mark.parametrize(("booked", "asked"), [(64, 1024), (60000, 30000)])
def test_a_jobs_memory_holds_the_agent_and_fits_a_node_with_its_card(cluster, booked, asked):
    """A CWL tool may book very little, and a retry doubles whatever was booked."""
    (step,) = make_plan([gpu("nvidia-tesla-t4")], cluster).steps
    assert f"--mem={asked}M" in flags_for(msgspec.structs.replace(step, memory_mib=booked), cluster)


def test_where_memory_is_not_configured_none_is_asked_for_and_nothing_shrinks(cluster):
    bare = Cluster(msgspec.structs.replace(cluster.settings, slurm=SlurmSettings(partition="bare")))
    (step,) = make_plan([cpu(2, 8)], bare).steps
    assert step.memory_mib == 8 * GIB
    assert "--mem" not in flags_for(step, bare)
