"""Separate processes, and separate users, sharing one machine."""

import json
import os
import signal
import sys

import pytest

from tests.capacity.support import (
    USERS,
    cards_held,
    hold,
    landing,
    let_go,
    queue_up,
    refusal,
    status,
)
from tests.rig.missing import require_root
from tests.rig.user import REPOSITORY
from tests.rig.waiting import wait_until

ANY = "--gpu", "any"
NOW = "--wait", "0s"
ALICE, BOB, CAROL = USERS

# Each shard writes down that it began, and ends once `gate` exists.
SCATTER = """
version 1.1
task shard {
  input { String folder }
  command <<<
    echo "shard ${TASKBERTH_TASK_GPU_MEMORY_MIB:-whole}" >> ~{folder}/log
    echo began >> ~{folder}/spans
    until [ -e ~{folder}/gate ]; do sleep 0.02; done
    sleep 0.05
    echo ended >> ~{folder}/spans
  >>>
  runtime { docker: "unused" RUNTIME }
}
workflow w {
  input { String folder  Int shards }
  scatter (n in range(shards)) { call shard { input: folder } }
}
"""
ONE_GPU = 'acceleratorType: "nvidia-l4" acceleratorCount: 1'


@pytest.fixture(autouse=True)
def _roomy_machine(lab):
    lab.env |= {"TASKBERTH_MAX_CPUS": "32", "TASKBERTH_MAX_MEMORY": "256GiB"}


def start_scatter(lab, shards, *flags, runtime=ONE_GPU):
    name = f"scatter{shards}"
    document = lab.write(f"{name}.wdl", SCATTER.replace("RUNTIME", runtime))
    inputs = f"folder={lab.work}", f"shards={shards}"
    options = "--runtime", "host", "--no-cache", "--dir", name
    return lab.start("taskberth", "run", document, *inputs, *options, *flags)


def log(lab):
    path = lab.work / "log"
    return path.read_text().splitlines() if path.exists() else []


def wait_for_line(lab, *, holders):
    """The status, once so many hold and someone waits."""

    def reached():
        seen = status(lab)
        return len(seen["holders"]) == holders and seen["waiters"] and seen

    return wait_until(reached, timeout=90, what="the line to form")


@pytest.mark.parametrize(("cards", "shards"), [(4, 40), (1, 500)], ids=["4 GPUs", "behind 500"])
def test_a_newcomer_is_next_however_many_tasks_another_run_has(lab, gpus, cards, shards):
    gpus.install(*["L4"] * cards)
    start_scatter(lab, shards)
    wait_for_line(lab, holders=cards)
    wait_until(lambda: len(log(lab)) == cards)
    note = "sh", "-c", "echo newcomer >> log"
    newcomer = lab.start("taskberth", "exec", "--gpu", f"any:{cards}", "--", *note)
    newcomer.wait_for_stderr("waits for")
    lab.write("gate", "")
    newcomer.finish()
    assert log(lab).index("newcomer") == cards
    wait_until(lambda: len(log(lab)) > cards + 1, what="the stream to go on")


def test_larger_priority_goes_first_but_takes_nothing_away(lab, gpus):
    gpus.install("L4")
    holder = hold(lab, "holder", *ANY)
    waiters = {
        name: queue_up(lab, name, *ANY, f"--priority={priority}")
        for name, priority in (("low", -1), ("usual", 0), ("urgent", 5))
    }
    assert [waiter["priority"] for waiter in status(lab)["waiters"]] == [5, 0, -1]
    assert holder.running
    for ending, following in ("holder", "urgent"), ("urgent", "usual"), ("usual", "low"):
        let_go(lab, ending)
        waiters.pop(following).wait_for_stdout("got")
        assert not any(waiter.stdout for waiter in waiters.values())


def test_max_gpus_caps_one_run_and_leaves_the_rest_to_others(lab, gpus):
    gpus.install("L4", "L4", "L4")
    run = start_scatter(lab, 5, "--max-gpus", "2")
    [waiter] = wait_for_line(lab, holders=2)["waiters"]
    assert waiter["reason"] == "at its max_gpus of 2"
    assert landing(lab, *ANY, *NOW)
    run.wait_for_stderr("max_gpus is 2")
    lab.write("gate", "")
    run.finish()
    assert "max_gpus is 2" in refusal(lab, "--gpu", "any:3", "--max-gpus", "2")


def test_shares_add_up_to_a_cards_memory(lab, gpus):
    [card] = gpus.install("L4")
    holders = [hold(lab, name, *ANY, "--gpu-memory", "8GiB") for name in ("x", "y")]
    gpus.update(card, used_mib=16000, compute_processes=[(7, 8000), (8, 8000)])
    assert list(map(cards_held, holders)) == [card.uuid] * 2
    assert landing(lab, *ANY, *NOW, "--gpu-memory", "6GiB") == card.uuid
    refusal(lab, *ANY, *NOW, "--gpu-memory", "8GiB")
    refusal(lab, *ANY, *NOW)
    assert "a share of 30 GiB" in refusal(lab, *ANY, "--gpu-memory", "30GiB")


def test_settings_give_one_task_a_share(lab, gpus):
    gpus.install("L4")
    lab.env["TASKBERTH_CONFIG"] = lab.write("c.toml", '[tasks."sha*"]\ngpu_memory = "7GiB"')
    run = start_scatter(lab, 4)
    wait_for_line(lab, holders=3)
    lab.write("gate", "")
    run.finish()
    assert log(lab) == ["shard 7168"] * 4
    show = "sh", "-c", "echo ${TASKBERTH_TASK_GPU_MEMORY_MIB:-whole}"
    assert lab.run("taskberth", "exec", *ANY, "--", *show).stdout == "whole\n"


def test_three_10_gib_tasks_from_two_runs_go_singly_in_16_gib(lab):
    lab.env["TASKBERTH_MAX_MEMORY"] = "16GiB"
    runs = [start_scatter(lab, shards, runtime='memory: "10 GiB"') for shards in (1, 2)]

    def both_wait():
        waiters = status(lab)["waiters"]
        return sum(waiter["tasks"] for waiter in waiters) == 2 and waiters

    assert {waiter["reason"] for waiter in wait_until(both_wait, 90)} == {"short of memory"}
    lab.write("gate", "")
    for run in runs:
        run.finish()
    assert (lab.work / "spans").read_text().split() == ["began", "ended"] * 3


def test_a_stopped_waiter_is_passed_over_and_resumes_its_wait(lab, gpus):
    gpus.install("L4")
    hold(lab, "holder", *ANY)
    stopped, behind = queue_up(lab, "stopped", *ANY), queue_up(lab, "behind", *ANY)
    stopped.send_signal(signal.SIGSTOP)  # Ctrl-Z's own signal is ignored without a terminal
    let_go(lab, "holder")
    behind.wait_for_stdout("got")
    [waiter] = status(lab)["waiters"]
    assert (waiter["state"], waiter["reason"]) == ("stopped", "passed over")
    stopped.send_signal(signal.SIGCONT)
    wait_until(lambda: status(lab)["waiters"][0]["state"] == "running")
    assert not stopped.stdout
    let_go(lab, "behind")
    stopped.wait_for_stdout("got")


def test_a_stopped_holder_keeps_its_card_and_stalls_no_other(lab, gpus):
    _, second = gpus.install("L4", "L4")
    holder = hold(lab, "holder", *ANY)
    large = queue_up(lab, "large", "--gpu", "any:2")
    holder.send_signal(signal.SIGSTOP)
    assert landing(lab, *ANY) == second.uuid
    assert "stopped run" in refusal(lab, "--gpu", "any:2", *NOW)
    holder.send_signal(signal.SIGCONT)
    let_go(lab, "holder")
    large.wait_for_stdout("got")


def test_killed_holders_and_waiters_stall_nobody(lab, gpus):
    [card] = gpus.install("L4")
    doomed = hold(lab, "holder", *ANY), queue_up(lab, "first", *ANY)
    survivor = queue_up(lab, "survivor", *ANY)
    for process in reversed(doomed):
        process.send_signal(signal.SIGKILL)
    assert cards_held(survivor) == card.uuid


def test_users_share_with_no_set_up_whatever_their_umask(lab, gpus):
    [card] = gpus.install("L4")
    private = "umask 077; exec taskberth exec --gpu any -- sh -c 'echo got; sleep 1000'"
    alices = lab.start("sh", "-c", private, user=ALICE)
    alices.wait_for_stdout("got")
    bobs = queue_up(lab, "bob", *ANY, user=BOB)
    assert f"uid {ALICE}'s run" in bobs.stderr
    seen = status(lab, user=CAROL)
    users = [who["user"] for who in seen["holders"] + seen["waiters"]]
    assert users == [f"uid {ALICE}", f"uid {BOB}"]
    alices.send_signal(signal.SIGKILL)
    assert cards_held(bobs) == card.uuid


def test_another_users_orphan_is_stopped_before_its_card_is_granted(lab, docker, gpus):
    docker.require_gpus()
    gpus.install("L4")
    alices = hold(lab, "alice", *ANY, "--image", docker.image, user=ALICE)
    alices.send_signal(signal.SIGKILL)
    alices.finish(check=False)
    assert lab.containers()
    [holder] = status(lab, user=BOB)["holders"]
    assert holder["state"] == "killed"
    hold(lab, "bob", *ANY, user=BOB)
    assert not lab.containers()


def test_an_administrators_folder_admits_its_group_only(lab, gpus):
    require_root("give a folder to a group")
    [card] = gpus.install("L4")
    lab.ledger_dir.mkdir()
    os.chown(lab.ledger_dir, 0, ALICE)
    lab.ledger_dir.chmod(0o3770)
    assert landing(lab, *ANY, user=ALICE) == card.uuid
    assert "TASKBERTH_LEDGER_DIR" in refusal(lab, *ANY, "--or-cpu", user=BOB, code=125)
    assert landing(lab, user=BOB) == ""
    assert lab.ledger_dir.stat().st_mode & 0o7777 == 0o3770


def test_where_flock_fails_gpu_work_is_refused_and_cpu_work_runs(lab, gpus):
    gpus.install("L4")
    without_locks = """
        import errno, fcntl, os, sys
        from taskberth.cli.main import main
        def flock(*_):
            raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))
        fcntl.flock = flock
        sys.exit(main())
    """
    command = sys.executable, lab.write("nfs.py", without_locks), "exec"
    refused = lab.run(*command, *ANY, "--or-cpu", "--", "echo", "ran", check=False)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "No locks available. Set TASKBERTH_LEDGER_DIR" in refused.stderr
    assert lab.run(*command, "--", "echo", "ran").stdout == "ran\n"


def test_the_format_is_as_documented(lab, gpus):
    [card] = gpus.install("L4")
    hold(lab, "holder", *ANY)
    queue_up(lab, "waiter", *ANY)
    page = (REPOSITORY / "docs/ledger-format.md").read_text()
    entries = [path.read_text().splitlines()[0] for path in lab.ledger_dir.glob("*.run")]
    fields = set()
    for line in entries:
        json.loads(line.partition(" ")[2], object_hook=fields.update)
    assert {"version", "holdings", "pools"} <= fields
    assert [field for field in fields if f"`{field}`" not in page] == []
    assert all(card.uuid in line for line in entries)
