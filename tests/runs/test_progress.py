import json
import os
import pty

from taskberth.runs import events
from taskberth.runs.progress import PlainProgress
from tests.wdl.running import hold, task


def test_other_users_names_cannot_drive_the_terminal():
    lines = []
    progress = PlainProgress(lambda line, is_warning: lines.append(line))
    progress(events.Waiting("job", "nvidia-l4", "cards", "held by \x1b[2J\nx", 90))
    assert lines == [r"job: waits for nvidia-l4, 1m30s left: held by \x1b[2J\nx"]


def test_a_terminal_shows_the_wait_live_and_then_the_summary(lab, gpus):
    gpus.install("L4")
    order = """omicsResourceFallbackOrder: [
        {"acceleratorType": "nvidia-l4", "acceleratorCount": 1, "memory": "1 GiB"}, {"cpu": 1}]"""
    lab.write("job.wdl", task("echo done", order))
    holder = hold(lab, "nvidia-l4")
    ours, theirs = pty.openpty()
    command = f"exec taskberth run job.wdl --runtime host 2>{os.ttyname(theirs)}"
    run = lab.start("sh", "-c", command, env={"TERM": "xterm", "COLUMNS": "200"})
    screen = ""

    def read_until(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(ours, 65536).decode(errors="replace")

    try:
        read_until("0 running, 1 waiting")
        read_until("s left: GPU 0 (NVIDIA L4) is held by sh of")
        holder.send_signal(15)
        read_until("1 task ran (1 on nvidia-l4)")
    finally:
        result = run.finish()
        os.close(ours)
        os.close(theirs)
    assert json.loads(result.stdout)["outputs"] == {"job.said": ["done"]}
