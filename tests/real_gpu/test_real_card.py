"""What the NVML double cannot show. `make test-gpu` runs these; they need no Docker."""

import json
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.rig.user import REPOSITORY

pytestmark = pytest.mark.real_gpu

PROBE = [sys.executable, str(Path(__file__).with_name("cuda_probe.py"))]
OUTSIDER_MIB = 2048  # more than a desktop's share, which does not make a card busy


def as_cuda_names_it(card):
    return card["uuid"].partition("-")[2]


def landing(lab, wait):
    """Where a command that prefers a GPU runs, and the cards that CUDA shows it there."""
    script = f"echo $AWS_HEALTHOMICS_RESOURCE_TYPE; {shlex.join(PROBE)}"
    options = ["--gpu", "any", "--or-cpu", "--wait", wait]
    resource_type, seen = lab.run(
        "taskberth", "exec", *options, "sh", "-c", script
    ).stdout.splitlines()
    return resource_type, json.loads(seen)


def test_the_probe_agrees_with_nvidia_smi(lab, cards):
    if not shutil.which("nvidia-smi"):
        pytest.fail("nvidia-smi is not on PATH", pytrace=False)
    listing = lab.run("nvidia-smi", "--list-gpus").stdout
    for card in cards:
        assert card["uuid"] in listing
        if card["uuid"].startswith("GPU-"):  # slices cannot be queried
            query = ["--query-gpu=name,memory.total,compute_cap", "--format=csv,noheader,nounits"]
            row = lab.run("nvidia-smi", f"--id={card['uuid']}", *query).stdout
            model, memory, capability = row.strip().split(", ")
            assert (card["model"], card["compute_capability"]) == (model, capability)
            # Cards that share the machine's memory report none.
            assert card["memory_mib"] == (
                pytest.approx(int(memory), abs=1) if memory.isdigit() else None
            )
    if "CUDA_VISIBLE_DEVICES" not in lab.environment() and "MIG" not in listing:
        assert len(cards) == listing.count("UUID: GPU-")


def test_a_task_sees_only_its_card(lab, cards):
    source = f"""version 1.1
    task look {{
      command <<< echo $CUDA_VISIBLE_DEVICES; {shlex.join(PROBE)} >>>
      output {{ Array[String] lines = read_lines(stdout()) }}
      runtime {{ gpu: true }}
    }}"""
    options = ["--runtime", "host", "--max-wait", "30s"]
    run = lab.run("taskberth", "run", lab.write("look.wdl", source), *options)
    given, seen = json.loads(run.stdout)["outputs"]["look.lines"]
    assert [as_cuda_names_it(card) for card in cards if card["uuid"] == given] == json.loads(seen)
    assert len(json.loads(seen)) == 1


@pytest.mark.usefixtures("cards")
def test_a_cpu_profile_sees_none(lab):
    assert lab.run("taskberth", "exec", *PROBE).stdout == "[]\n"


@pytest.mark.parametrize(
    "holder",
    [["taskberth", "exec", "--gpu", "any", *PROBE, 1], [*PROBE, OUTSIDER_MIB]],
    ids=["through the ledger", "an outsider"],
)
def test_a_busy_card_makes_a_task_fall_back(lab, card, holder):
    lab.env["TASKBERTH_MAX_CPUS"] = "2"
    busy = lab.start(*holder)
    busy.wait_for_stdout(as_cuda_names_it(card))
    assert landing(lab, "1s") == ("cpu", [])
    busy.send_signal(signal.SIGTERM)
    busy.finish(check=False)
    resource_type, seen = landing(lab, "60s")
    assert (resource_type in card["serves"], seen) == (True, [as_cuda_names_it(card)])


def test_the_example_counts_the_same_on_the_card(lab, card):
    if lab.run("python3", "-c", "import cupy", check=False).returncode:
        pytest.skip("CuPy is not installed")
    script = ["python3", REPOSITORY / "examples/kmers/kmers.py"]
    lab.run(*script, "simulate", "--seed", 1, "--shards", 1, "--reads", 5000)
    count = [*script, "count", "-k", 21, "reads-0000.fastq", "--output"]
    assert lab.run("taskberth", "exec", *count, "cpu.npy").stdout == "cpu\n"
    on_card = lab.run("taskberth", "exec", "--gpu", "any", "--wait", "30s", *count, "gpu.npy")
    assert on_card.stdout.strip() in card["serves"]
    assert (lab.work / "gpu.npy").read_bytes() == (lab.work / "cpu.npy").read_bytes()
