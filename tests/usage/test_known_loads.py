"""Tasks that burn a known amount, measured by the whole product."""

import sys

import pytest

from taskberth.units import MIB
from tests.wdl.running import IMAGE, events


def usage_of(lab):
    (finished,) = events(lab, "finished")
    return finished["usage"]


def test_cpu_and_memory_are_within_a_tenth_and_cached_files_are_not_need(lab, runtime):
    # dd holds its block while the pipe is full, and the loop burns until it has had two seconds.
    script = """
        dd if=/dev/zero of=cached bs=1M count=150 2>/dev/null
        mkfifo pipe
        dd if=/dev/zero bs=200M count=1 >pipe & holder=$!
        exec <pipe; head -c1 >/dev/null
        bash -c 'until read -a s </proc/$$/stat; (( s[13] + s[14] >= 200 )); do :; done'
        cat /proc/$$/stat /proc/$holder/stat
    """
    said = lab.run("taskberth", "exec", "--image", IMAGE, "--", "bash", "-c", script).stdout
    ticks = sum(int(field) for line in said.splitlines() for field in line.split()[13:17])
    usage = usage_of(lab)
    assert ticks >= 200
    assert usage["cpu_seconds"] == pytest.approx(ticks / 100, rel=0.1)
    assert usage["peak_memory_bytes"] == pytest.approx(200 * MIB, rel=0.1)
    assert 0 < usage["peak_cpus"] < 1.3


def test_pages_that_forked_workers_share_count_once_and_mapped_files_never(lab):
    script = """if True:
        import mmap, os, time
        held = b"x" * (200 << 20)
        with open("file", "w+b") as file:
            file.truncate(100 << 20)
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            mapped.find(b"y")
        os.fork(), os.fork()
        time.sleep(2)
    """
    lab.run("taskberth", "exec", "--", sys.executable, "-S", "-c", script)
    assert 200 * MIB < usage_of(lab)["peak_memory_bytes"] < 240 * MIB


def test_the_time_of_an_orphan_that_has_ended_is_kept(lab):
    burn = "until read -a s </proc/$$/stat; (( s[13] + s[14] >= 50 )); do :; done; sleep 1; >done"
    script = f"(bash -c '{burn}' &); until [ -e done ]; do sleep 0.2; done; sleep 0.5"
    lab.run("taskberth", "exec", "--", "bash", "-c", script)
    assert 0.45 < usage_of(lab)["cpu_seconds"] < 0.9
