"""python -m benchmarks [NAME...]: exits 1 if a target is missed."""

import pkgutil
import sys
from contextlib import ExitStack, closing
from importlib import import_module

import benchmarks
from benchmarks.bench import Bench
from tests.rig.docker import shared_daemon
from tests.rig.gpus import Gpus, build_library
from tests.rig.missing import RigUnavailable
from tests.rig.scratch import scratch_folder
from tests.rig.user import Lab

BENCHMARKS = {
    f"{module}.{function.__name__}": function
    for _, module, _ in pkgutil.iter_modules(benchmarks.__path__)
    if module != "__main__"
    for function in getattr(import_module(f"benchmarks.{module}"), "BENCHMARKS", ())
}


def main(prefixes):
    chosen = [f for name, f in BENCHMARKS.items() if name.startswith(tuple(prefixes) or "")]
    if not chosen:
        sys.exit(f"no such benchmark; name the start of any of: {', '.join(BENCHMARKS)}")
    missed = 0
    print(f"{'WHAT':52} {'OURS':>10}  {'AGAINST':32} {'THEIRS':>10} {'RATIO':>8}  TARGET")
    with shared_daemon() as daemon, scratch_folder("nvml") as folder:
        library = build_library(folder)
        for benchmark in chosen:
            with ExitStack() as stack:
                root = stack.enter_context(scratch_folder("bench"))
                lab = stack.enter_context(closing(Lab(root, gpus := Gpus(library, root), daemon)))
                for row in benchmark(Bench(lab, gpus, library)):
                    print(row, flush=True)
                    missed += row.missed
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except RigUnavailable as reason:
        sys.exit(f"cannot run the benchmarks: {reason}")
