"""What the call cache costs."""

import os
import shutil
import sys
import time

import msgspec

from benchmarks.bench import WORKLOADS, Row, expect, medians
from benchmarks.wdl import OUR_BACKEND
from taskberth.cache import upkeep
from taskberth.cache.files import digest_of
from taskberth.cache.nearest import Nearest
from taskberth.cache.store import Store

GIB = 1 << 30
BLAKE3_ALONE = (
    "import blake3, sys; blake3.blake3(max_threads=blake3.blake3.AUTO).update_mmap(sys.argv[1])"
)
ONE_FILE = """
    version 1.1
    task one_file {
      input { Int mib File? given }
      command <<< yes | head -c ~{mib}M > made >>>
      output { File made = "made" }
    }
"""


def hits(bench):
    """miniwdl's entry for the whole workflow is deleted, or it would look up no task at all."""
    their_cache = bench.lab.root / "miniwdl-cache"
    theirs = {
        "MINIWDL__CALL_CACHE__GET": "true",
        "MINIWDL__CALL_CACHE__PUT": "true",
        "MINIWDL__CALL_CACHE__DIR": their_cache,
    }
    as_backend = {**theirs, **OUR_BACKEND, "MINIWDL__CALL_CACHE__BACKEND": "taskberth"}

    def run(program, shards, *options, env=None):
        shutil.rmtree(their_cache / "wide", ignore_errors=True)
        work = [WORKLOADS / "scatter.wdl", f"image={bench.lab.docker.image}", f"n={shards}"]
        return bench.run(program, "run", *work, "-d", bench.new_folder(), *options, env=env)

    run("taskberth", 1000, "--cache-behavior", "always")
    # Filled through our backend, as a thousand swarm services would take a quarter of an hour.
    run("miniwdl", 1000, env={**theirs, **OUR_BACKEND, "TASKBERTH_RUNTIME": "host"})
    for n in (40, 1000):
        seconds = medians(
            {
                "ours": lambda n=n: expect(run("taskberth", n), "from the cache", n).seconds,
                "backend": lambda n=n: (
                    expect(run("miniwdl", n, env=as_backend), "from the cache", n).seconds
                ),
                "theirs": lambda n=n: (
                    expect(run("miniwdl", n, env=theirs), "done (cached)", n).seconds
                ),
            }
        )
        peer = "miniwdl's own cache", seconds["theirs"]
        yield Row(f"{n} hits, taskberth run", seconds["ours"], *peer, least_ratio=1)
        yield Row(f"{n} hits, as miniwdl's backend", seconds["backend"], *peer)


def large_output(bench):
    one_file = _one_file(bench)
    for mib in (0, 2048):
        one_file(f"mib={mib}")
    source = max(bench.lab.home().glob(".cache/taskberth/calls/blobs/*/*"), key=os.path.getsize)
    os.sync()

    def copy():
        seconds = bench.run("cp", "--reflink=never", source, "copy").seconds
        (bench.lab.work / "copy").unlink()
        return seconds

    def hit(mib):
        return expect(one_file(f"mib={mib}"), "1 hit").seconds

    # The best of each: in a virtual machine, either may get pages that the host must first find.
    rounds = [(hit(0), hit(2048), copy()) for _ in range(9)]
    empty, large, plain = map(min, zip(*rounds, strict=True))
    yield Row("Hit on a 2 GiB output, less an empty hit", large - empty, "cp", plain, least_ratio=1)


def large_input(bench):
    one_file = _one_file(bench)
    sizes = {"empty": 0, "small": GIB // 2, "large": 10 * GIB}
    for name, size in sizes.items():
        _write_random(bench.lab.work / name, size)
    time.sleep(2)  # a digest is remembered only for a file that has settled
    for name in sizes:
        one_file("mib=0", f"given={name}")

    def first_time(name):
        forgetful = {"TASKBERTH_STATE_DIR": bench.new_folder()}
        return expect(one_file("mib=0", f"given={name}", env=forgetful), "1 hit")

    seconds = medians(
        {
            "empty": lambda: first_time("empty").seconds,
            "large": lambda: first_time("large").seconds,
            "blake3": lambda: bench.run(sys.executable, "-c", BLAKE3_ALONE, "large").seconds,
        }
    )
    hashing = seconds["large"] - seconds["empty"]
    yield Row(
        "First hashing of 10 GiB",
        hashing,
        "blake3 alone, on all cores",
        seconds["blake3"],
        least_ratio=0.8,
    )
    large, small = first_time("large").peak_mib, first_time("small").peak_mib
    yield Row("Peak memory, 10 GiB input", large, "0.5 GiB input", small, "MiB", least_ratio=0.9)

    with open(bench.lab.work / "large") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    again = expect(one_file("mib=0", "given=large"), "1 hit").disk_read_mib
    first = first_time("large").disk_read_mib
    yield Row(
        "Read from disk, rerun with the same 10 GiB",
        again,
        "first run",
        first,
        "MiB",
        least_ratio=1000,
    )


def many_entries(bench):
    """Each timed run has 100 hits, and one miss, which looks for its nearest entry."""
    options = [WORKLOADS / "scatter.wdl", "image=none", *_on_host(bench)]

    def run(cache, shards, *more):
        return bench.run(
            "taskberth",
            "run",
            *options,
            f"n={shards}",
            "--cache",
            cache,
            "-d",
            bench.new_folder(),
            *more,
        )

    for cache in ("./few", "./many"):
        run(cache, 100, "--cache-behavior", "always")
    store = Store(bench.lab.work / "many")
    model, nearest = store.read(upkeep.keys(store, "")[0]), Nearest(store)
    for number in range(100_000 - 100):
        entry = msgspec.structs.replace(model, key=digest_of(str(number)), files=[])
        store.put(entry, {}, lambda: None)
        nearest.add(entry)
    os.sync()
    seconds = medians(
        {
            c: lambda c=c: expect(run(c, 101), "100 hits, 1 missed").seconds
            for c in ("./few", "./many")
        },
        9,
    )
    yield Row(
        "101 lookups among 100,000 entries",
        seconds["./many"],
        "among 100",
        seconds["./few"],
        least_ratio=0.9,
    )


BENCHMARKS = [hits, large_output, large_input, many_entries]


def _on_host(bench):
    return ["--runtime", "host", "--environment", bench.lab.write("environment", "")]


def _one_file(bench):
    command = ["taskberth", "run", bench.lab.write("one_file.wdl", ONE_FILE), *_on_host(bench)]

    def run(*inputs, env=None):
        folder = bench.new_folder()
        usage = bench.run(*command, *inputs, "--cache-behavior", "always", "-d", folder, env=env)
        shutil.rmtree(folder)
        return usage

    return run


def _write_random(path, size):
    block = os.urandom(GIB // 256)
    with open(path, "wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())
