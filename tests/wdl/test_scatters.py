"""Many tasks at once, and several runs on the same cards."""

import itertools
import signal

import psutil
import pytest

from tests.rig.waiting import wait_until
from tests.wdl.running import IMAGE, events, hold, outputs, start

SHARDS = f"""
    version 1.1
    workflow shards {{
      input {{
        Int n
        String command_
        Int cpu_tasks = 0
      }}
      scatter (i in range(n)) {{ call on_gpu {{ input: text = command_ }} }}
      scatter (i in range(cpu_tasks)) {{ call on_cpu }}
      output {{ Array[String] said = on_gpu.said }}
    }}
    task on_gpu {{
      input {{ String text }}
      command <<< ~{{text}} >>>
      runtime {{
        docker: "{IMAGE}"
        omicsResourceFallbackOrder: [
          {{"acceleratorType": "nvidia-l4", "acceleratorCount": 1, "memory": "1 GiB"}}
        ]
      }}
      output {{ String said = read_string(stdout()) }}
    }}
    task on_cpu {{
      command <<< true >>>
      runtime {{ docker: "{IMAGE}" }}
    }}
"""
# Uptime is the one clock that every container shares and that never steps.
TIME_ON_CARD = (
    "read a _ </proc/uptime; sleep 0.1; read b _ </proc/uptime; echo $NVIDIA_VISIBLE_DEVICES $a $b"
)


def test_two_runs_use_both_cards_and_never_share_one(lab, gpus, docker):
    docker.require_gpus()
    cards = gpus.install("L4", "L4")
    lab.write("shards.wdl", SHARDS)
    runs = [
        start(lab, "shards.wdl", "n=20", f"command_={TIME_ON_CARD}", "-d", program, program=program)
        for program in ("taskberth", "miniwdl")
    ]
    uses = [line.split() for run in runs for line in outputs(run)["said"]]
    assert len(uses) == 40
    assert {uuid for uuid, _, _ in uses} == {card.uuid for card in cards}
    for card in cards:
        spans = sorted((float(a), float(b)) for uuid, a, b in uses if uuid == card.uuid)
        assert all(end <= begin for (_, end), (begin, _) in itertools.pairwise(spans))
    assert not lab.containers()


def test_cpu_tasks_go_on_while_gpu_tasks_wait(lab, gpus):
    gpus.install("L4")
    lab.write("shards.wdl", SHARDS)
    holder = hold(lab, "nvidia-l4")
    run = start(lab, "shards.wdl", "n=60", "command_=true", "cpu_tasks=5", "--runtime", "host")
    for shard in range(5):
        run.wait_for_stderr(f"on_cpu-{shard}: finished")
    assert not [event for event in events(lab, "reserved") if event["task"] == "on_gpu"]
    holder.send_signal(signal.SIGTERM)
    assert len(outputs(run)["said"]) == 60


def test_a_scatter_does_not_fail_behind_its_own_queue(lab, gpus):
    gpus.install("L4")
    lab.write("shards.wdl", SHARDS)
    run = start(
        lab, "shards.wdl", "n=100", "command_=true", "--runtime", "host", "--max-wait", "0s"
    )
    assert len(outputs(run)["said"]) == 100


def test_queued_shards_wait_from_when_they_were_ready(lab, gpus):
    """Far more shards than threads: if each began its wait when it got one, the waits would add."""
    gpus.install("L4")
    lab.write("shards.wdl", SHARDS.replace('"1 GiB"}', '"1 GiB"}, {"cpu": 1}'))
    hold(lab, "nvidia-l4")
    env = {"TASKBERTH_MAX_CPUS": "1", "TASKBERTH_RUNTIME": "host"}
    outputs(start(lab, "shards.wdl", "n=60", "command_=true", "--max-wait", "3s", env=env))
    assert len(events(lab, "advanced")) == 60
    assert len({e["call"] for e in events(lab, "waiting") if e["shortage"] == "cards"}) <= 17


@pytest.mark.thorough
def test_a_huge_scatter_needs_few_files_and_threads(lab, gpus):
    gpus.install("L4", "L4")
    lab.write("shards.wdl", SHARDS)
    command = "ulimit -n 256; exec taskberth run shards.wdl n=2000 command_=true --runtime host"
    run = lab.start("sh", "-c", command, env={"TASKBERTH_MAX_CPUS": "2"})
    run.wait_for_stderr("on_gpu-0100: finished")
    assert psutil.Process(run.pid).num_threads() < 40
    assert '"shards.said"' in run.finish(timeout=170).stdout
    assert len(events(lab, "finished")) == 2000


def test_a_failure_ends_the_waits_of_the_other_tasks(lab, gpus):
    gpus.install("L4")
    lab.write("shards.wdl", SHARDS.replace("<<< true >>>", "<<< echo no luck >&2; exit 7 >>>"))
    hold(lab, "nvidia-l4")
    run = start(lab, "shards.wdl", "n=40", "command_=true", "cpu_tasks=1", "--runtime", "host")
    result = run.finish(check=False)
    assert result.returncode == 7
    assert "on_cpu-0 failed" in result.stderr
    assert "no luck" in result.stderr
    assert events(lab, "ended")[-1]["state"] == "failed"


def test_ctrl_c_ends_waiting_tasks(lab, gpus):
    gpus.install("L4")
    lab.write("shards.wdl", SHARDS)
    hold(lab, "nvidia-l4")
    run = start(lab, "shards.wdl", "n=40", "command_=true", "--runtime", "host")
    wait_until(lambda: events(lab, "waiting"))
    run.send_signal(signal.SIGINT)
    result = run.finish(check=False)
    assert result.returncode == 130
    assert "cancelled after" in result.stderr
    assert "Traceback" not in result.stderr
    assert len(list(lab.ledger_dir.glob("*.run"))) == 1  # the holder's
