"""What sinfo prints at sites unlike the tests' own."""

import pytest

from taskberth.capacity.plan import make_plan
from taskberth.machine.cluster import Cluster
from taskberth.settings import Settings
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
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (tmp_path / "sinfo").write_text(f"#!/bin/sh\necho '{LISTING}'\n")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return Cluster(Settings())


def test_types_come_from_gres_names(cluster):
    assert [(kind.gpu_type, kind.gres, kind.partition) for kind in cluster.gpu_kinds] == [
        ("nvidia-a100", "gpu:nvidia_a100-sxm4-80gb", "accel"),
        ("nvidia-tesla-t4", "gpu:tesla_t4", "accel"),
        (None, "gpu", "old"),
    ]


def test_a_size_fits_one_node(cluster):
    steps = make_plan([gpu("nvidia-t4-a10g-l4", cpus=16, gib=64), cpu(32, 200)], cluster).steps
    assert [(step.cpus, step.memory_mib) for step in steps] == [(8, 30000), (16, 200 * GIB)]
