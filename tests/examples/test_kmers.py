"""The k-mer example computes what a plain count does."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "kmers"
COMPLEMENT = str.maketrans("ACGT", "TGCA")


@pytest.fixture(autouse=True)
def _cpu_profile(monkeypatch):
    monkeypatch.setenv("AWS_HEALTHOMICS_RESOURCE_TYPE", "cpu")


def run_step(folder, *arguments):
    command = [sys.executable, EXAMPLE / "kmers.py", *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True)


def simulate(folder, seed):
    folder.mkdir(exist_ok=True)
    run_step(folder, "simulate", "--seed", seed, "--shards", 2, "--reads", 200)
    return sorted(folder.glob("*.fastq"))


def top_kmers(folder, fastqs, k, top):
    tables = [fastq.with_suffix(".npy") for fastq in fastqs]
    for fastq, table in zip(fastqs, tables, strict=True):
        run_step(folder, "count", "-k", k, "--output", table, fastq)
    _header, *rows = run_step(folder, "merge", "-k", k, "--top", top, *tables).splitlines()
    return [(kmer, int(count)) for kmer, count in map(str.split, rows)]


def plain_count(fastqs, k):
    counts = Counter()
    for fastq in fastqs:
        for read in fastq.read_text().upper().splitlines()[1::4]:
            for start in range(len(read) - k + 1):
                kmer = read[start : start + k]
                if set(kmer) <= set("ACGT"):
                    counts[min(kmer, kmer.translate(COMPLEMENT)[::-1])] += 1
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


@pytest.mark.parametrize("k", [1, 4, 21, 31])
def test_every_count_matches_plain_python(tmp_path, k):
    fastqs = simulate(tmp_path, seed=7)
    expected = plain_count(fastqs, k)
    assert expected
    assert top_kmers(tmp_path, fastqs, k, top=len(expected) + 1) == expected


def test_short_unknown_and_missing_reads(tmp_path):
    ragged, empty = tmp_path / "ragged.fastq", tmp_path / "empty.fastq"
    reads = ["AC", "acgtNACGTT", "NNNNN", "GGGRGGGG"]
    ragged.write_text("".join(f"@r\n{read}\n+\n{'I' * len(read)}\n" for read in reads))
    empty.touch()
    assert top_kmers(tmp_path, [ragged, empty], k=4, top=2) == [("ACGT", 2), ("AACG", 1)]


def test_the_seed_decides_the_reads(tmp_path):
    def reads(name, seed):
        return [fastq.read_text() for fastq in simulate(tmp_path / name, seed)]

    assert reads("a", seed=1) == reads("b", seed=1) != reads("c", seed=2)


def test_miniwdl_accepts_the_workflow():
    check = [sys.executable, "-m", "WDL", "check", EXAMPLE / "kmers.wdl"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
