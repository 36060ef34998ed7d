import os
import time

import pytest

from taskberth.machine.cards import Card
from taskberth.runs.usage import Usage
from taskberth.runtimes.footprint import Footprint
from taskberth.usage import sampler as sampling
from taskberth.usage.meters import CgroupMeter, Sample
from taskberth.usage.sampler import Sampler
from tests.rig.waiting import wait_until

ID = "c0ffee" * 8
VERSION_2 = {
    "cpu.stat": "usage_usec 2500000\nuser_usec 1\n",
    "memory.stat": "anon 100\nfile 920\nshmem 20\n",
    "memory.current": "1020\n",
    "memory.peak": "1400\n",
    "container/cgroup.procs": "7\n8\n",
}


def machine_with(root, membership, folder, files):
    files = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    for name, text in {"proc/7/cgroup": membership, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize("above_the_mount", ["", "/outer.scope"])
def test_a_version_2_cgroup_is_read_at_the_containers_level(tmp_path, above_the_mount):
    group = f"system.slice/docker-{ID}.scope"
    root = machine_with(tmp_path, f"0::{above_the_mount}/{group}/container\n", group, VERSION_2)
    meter = CgroupMeter([7], ID, root)
    assert (meter.read(), meter.pids()) == (Sample(2.5, 120, 500), [7, 8])


def test_version_1_controllers_may_share_a_mount_and_may_be_missing(tmp_path):
    membership = f"3:cpu,cpuacct:/docker/{ID}\n2:memory:/\n0::/\n"
    files = {"cpuacct.usage": "1500000000\n"}
    root = machine_with(tmp_path, membership, f"cpu,cpuacct/docker/{ID}", files)
    assert CgroupMeter([7], ID, root).read() == Sample(1.5, None)


def test_a_pid_of_another_namespace_is_not_taken_for_the_container(tmp_path):
    root = machine_with(tmp_path, "0::/user.slice\n", "user.slice", VERSION_2)
    assert CgroupMeter([7], ID, root).read() == Sample()


class Local:
    def __init__(self, container_id=None):
        self.container_id, self.asked = container_id, 0

    def footprint(self):
        self.asked += 1
        return Footprint([os.getpid()], self.container_id)


def test_a_process_that_is_measured_elsewhere_has_news_but_is_not_sampled(monkeypatch):
    monkeypatch.setattr(sampling, "_FIRST_NEWS_SECONDS", 0.01)
    remote, sampler, news = Local(), Sampler(machine=None), []
    remote.usage = None
    with sampler.measuring(remote, [Card("GPU-far", 0, "L4", 1, None)], on_news=news.append) as far:
        wait_until(lambda: len(news) > 1)
        remote.usage = Usage(cpu_seconds=3)
    assert (far.usage, remote.asked) == (remote.usage, 0)


def test_an_engine_is_asked_once_and_not_about_a_short_task(monkeypatch):
    monkeypatch.setattr(sampling, "_FIRST_NEWS_SECONDS", 0)
    short, long, sampler, news = Local(ID), Local(ID), Sampler(machine=None), []
    with monkeypatch.context() as patient:
        patient.setattr(sampling, "_FIRST_LOOK_SECONDS", 60)
        with sampler.measuring(short):
            time.sleep(0.05)
    with sampler.measuring(long, on_news=news.append) as measurement:
        wait_until(lambda: len(news) > 2)
    assert (short.asked, long.asked, measurement.usage) == (0, 1, Usage())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_fault_in_reading_one_command_spares_the_others():
    broken, sampler = Local(), Sampler(machine=None)
    broken.footprint = None
    with sampler.measuring(broken), sampler.measuring(Local()) as sound:
        wait_until(lambda: sound.usage.peak_memory_bytes)
