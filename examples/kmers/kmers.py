"""The three steps of kmers.wdl: simulate reads, count their k-mers, merge the counts.

A k-mer is packed into an integer at two bits a base, so numeric order is alphabetical order. It
is counted together with its reverse complement, under whichever of the two sorts first.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

BASES = "ACGT"  # in this order, a base's complement is 3 - base
UNKNOWN = 4  # N, or any other letter
MAX_K = 31  # the most that fits a signed 64-bit integer

GENOME_LENGTH = 200_000
READ_LENGTH = 100
REPEAT_LENGTH = 24
REPEAT_COPIES = (120, 60, 30)  # of three repeat families, which the top k-mers should reveal
SUBSTITUTION_RATE = 0.005
NO_CALL_RATE = 0.001


def simulate(seed, shards, reads):
    rng = np.random.default_rng(seed)
    genome = rng.integers(4, size=GENOME_LENGTH, dtype=np.uint8)
    for copies in REPEAT_COPIES:
        repeat = rng.integers(4, size=REPEAT_LENGTH)
        for start in rng.integers(GENOME_LENGTH - REPEAT_LENGTH, size=copies):
            genome[start : start + REPEAT_LENGTH] = repeat

    letters = np.frombuffer(f"{BASES}N".encode(), dtype=np.uint8)
    quality = b"I" * READ_LENGTH
    for shard in range(shards):
        with open(f"reads-{shard:04}.fastq", "wb") as fastq:
            for number, read in enumerate(letters[sample_reads(genome, reads, rng)]):
                fastq.write(b"@%d.%d\n%b\n+\n%b\n" % (shard, number, read.tobytes(), quality))


def sample_reads(genome, reads, rng):
    starts = rng.integers(len(genome) - READ_LENGTH, size=reads)
    bases = genome[starts[:, None] + np.arange(READ_LENGTH)]
    reverse_strand = rng.random(reads) < 0.5
    bases[reverse_strand] = 3 - bases[reverse_strand, ::-1]
    misread = rng.random(bases.shape) < SUBSTITUTION_RATE
    bases[misread] = (bases[misread] + rng.integers(1, 4, size=misread.sum())) % 4
    bases[rng.random(bases.shape) < NO_CALL_RATE] = UNKNOWN
    return bases


def count(fastq, k, output):
    bases = read_bases(fastq)
    resource_type = os.environ.get("AWS_HEALTHOMICS_RESOURCE_TYPE", "cpu")
    if resource_type == "cpu":
        table = count_kmers(np, bases, k)
    else:
        # CuPy keeps compiled kernels under HOME, which a container's user may not have.
        os.environ.setdefault("CUPY_CACHE_DIR", f"{tempfile.gettempdir()}/cupy-{os.getuid()}")
        import cupy

        table = cupy.asnumpy(count_kmers(cupy, cupy.asarray(bases), k))
    np.save(output, table)
    print(resource_type)


def read_bases(fastq):
    """All reads as one array, with an unknown base between them so that no k-mer spans two."""
    codes = np.full(256, UNKNOWN, dtype=np.uint8)
    codes[list(BASES.encode())] = range(4)
    sequences = b"N".join(fastq.read_bytes().splitlines()[1::4]).upper()
    return codes[np.frombuffer(sequences, dtype=np.uint8)]


def count_kmers(xp, bases, k):
    """Two rows: the distinct k-mers, and their counts. `xp` is NumPy or CuPy."""
    windows = max(len(bases) - k + 1, 0)
    forward = xp.zeros(windows, dtype=xp.int64)
    reverse = xp.zeros(windows, dtype=xp.int64)
    known = xp.ones(windows, dtype=bool)
    for offset in range(k):
        base = bases[offset : offset + windows].astype(xp.int64)
        known &= base != UNKNOWN
        forward = (forward << 2) | base
        reverse |= (3 - base) << (2 * offset)
    return xp.stack(xp.unique(xp.minimum(forward, reverse)[known], return_counts=True))


def merge(tables, k, top):
    kmers, counts = np.concatenate([np.load(table) for table in tables], axis=1)
    distinct, positions = np.unique(kmers, return_inverse=True)
    totals = np.zeros_like(distinct)
    np.add.at(totals, positions, counts)
    print("kmer\tcount")
    for index in np.argsort(-totals, kind="stable")[:top]:  # ties stay in alphabetical order
        print(f"{spell(distinct[index], k)}\t{totals[index]}")


def spell(kmer, k):
    return "".join(BASES[(kmer >> 2 * shift) & 3] for shift in reversed(range(k)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)

    def add_step(function):
        step = steps.add_parser(function.__name__)
        step.set_defaults(function=function)
        return step

    k_option = {"type": int, "choices": range(1, MAX_K + 1), "metavar": "K", "required": True}

    step = add_step(simulate)
    for option in ("--seed", "--shards", "--reads"):
        step.add_argument(option, type=int, required=True)

    step = add_step(count)
    step.add_argument("fastq", type=Path)
    step.add_argument("-k", **k_option)
    step.add_argument("--output", type=Path, required=True)

    step = add_step(merge)
    step.add_argument("tables", type=Path, nargs="+")
    step.add_argument("-k", **k_option)
    step.add_argument("--top", type=int, required=True)

    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
