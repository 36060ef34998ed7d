import json
import signal

from tests.capacity.support import hold, let_go, queue_up, status, write_entry
from tests.rig.terminal import CTRL_C, Terminal

ANY = "--gpu", "any"


def test_an_idle_machine_is_left_untouched(lab):
    assert lab.run("taskberth", "status").stdout.endswith(": 0 holding, 0 waiting\n")
    assert not lab.ledger_dir.exists()


def test_holders_waiters_and_outsiders(lab, gpus):
    [card] = gpus.install("L4")
    [taken] = gpus.install("L4", used_mib=2048)
    holder = hold(lab, "holder", *ANY, "--gpu-memory", "8GiB", "--memory", "2GiB")
    waiter = queue_up(lab, "waiter", "--gpu", "nvidia-l4", "--priority", "3")
    seen = status(lab)
    [held], [waiting], [outsider] = seen["holders"], seen["waiters"], seen["outsiders"]
    expected = {"pid": holder.pid, "cards": [card.uuid], "gpu_share_mib": 8192, "memory_mib": 2048}
    assert held.items() >= expected.items()
    expected = {"pid": waiter.pid, "profiles": ["nvidia-l4"], "priority": 3, "tasks": 1}
    assert waiting.items() >= expected.items()
    assert outsider["card"] == taken.uuid
    lines = [" ".join(line.split()) for line in lab.run("taskberth", "status").stdout.splitlines()]
    assert lines[0].endswith("1 holding, 1 waiting")
    assert lines[3].endswith("1 core, 2 GiB GPU 0 (NVIDIA L4), 8 GiB of each")
    assert lines[6].endswith("1 3 nvidia-l4 short of cards")
    assert lines[9] == "GPU 1 (NVIDIA L4) in use outside taskberth (2 GiB)"


def test_another_users_text_does_not_drive_the_terminal(lab):
    write_entry(lab.ledger_dir, "dead", "\x1b[2J\n", engine="e")
    shown = lab.run("taskberth", "status").stdout
    assert "dead (killed)" in shown
    assert "\\x1b[2J\\n" in shown


def test_an_unusable_ledger_is_named(lab):
    lab.ledger_dir.write_text("a file")
    result = lab.run("taskberth", "status", check=False)
    assert result.returncode == 2
    assert "Not a directory. Set TASKBERTH_LEDGER_DIR" in result.stderr


def test_watch_redraws_a_terminal_until_ctrl_c(lab):
    hold(lab, "holder")
    terminal = Terminal(lab)
    try:
        terminal.type("taskberth status --watch\n")
        terminal.expect("1 holding")
        let_go(lab, "holder")
        assert "\x1b[2J" in terminal.expect("0 holding")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 130
    finally:
        terminal.close()


def test_watch_writes_a_line_of_json_each_time(lab):
    watch = lab.start("taskberth", "status", "--watch", "--json")
    watch.wait_for_stdout("\n")
    holder = hold(lab, "holder")
    watch.wait_for_stdout(f'"pid":{holder.pid}')
    watch.send_signal(signal.SIGINT)
    result = watch.finish(check=False)
    counts = [len(json.loads(line)["holders"]) for line in result.stdout.splitlines()]
    assert (counts[0], counts[-1], result.stderr) == (0, 1, "")
