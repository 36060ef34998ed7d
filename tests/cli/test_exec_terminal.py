"""`taskberth exec` typed at a shell, on the host and in an image."""

from contextlib import closing

import pytest

from tests.rig.terminal import CTRL_C, CTRL_D, CTRL_P, CTRL_Q, CTRL_Z, PROMPT, Terminal
from tests.rig.waiting import wait_until

# Prints "up1", which the echo of the command line does not hold.
UP = "echo up$((1))"


@pytest.fixture(params=["host", "image"])
def terminal(request, lab):
    """In it, `$X` starts an exec command line."""
    lab.env["X"] = "taskberth exec"
    if request.param == "image":
        lab.docker = request.getfixturevalue("docker")
        lab.env["X"] += f" --image {lab.docker.image}"
    with closing(Terminal(lab)) as terminal:
        yield terminal


def test_an_interactive_shell(terminal):
    terminal.type("$X env PS1=inner$((1))% bash --norc --noediting\n")
    terminal.expect("inner1%")
    terminal.resize(31, 99)
    terminal.type("until [ \"$(stty size)\" = '31 99' ]; do sleep 0.05; done; echo sized$((1))\n")
    terminal.expect("sized1")
    terminal.type(f"sh -c '{UP}; exec sleep 1000'\n")
    terminal.expect("up1")
    terminal.type(CTRL_Z)  # stops the inner shell's job, and not ours
    terminal.expect("Stopped")
    terminal.expect("inner1%")
    terminal.type("kill -9 %1; disown -a; exit 5\n")
    assert terminal.exit_code() == 5
    assert not terminal.is_raw


def test_ctrl_c(terminal):
    terminal.type(f"$X sh -c '{UP}; exec sleep 1000'\n")
    terminal.expect("up1")
    terminal.type(CTRL_C)
    assert terminal.exit_code() == 130
    assert not terminal.is_raw


def test_ctrl_z_and_fg(terminal):
    terminal.type(f"$X sh -c '{UP}; exec tr a-z A-Z'\n")
    terminal.expect("up1")
    terminal.type(CTRL_Z)
    terminal.expect("Stopped")
    terminal.expect(PROMPT)
    assert not terminal.is_raw
    terminal.type("fg\n")
    terminal.expect("tr a-z")
    terminal.type("resumed\n")
    terminal.expect("RESUMED")
    terminal.type(CTRL_D)
    assert terminal.exit_code() == 0


def test_dockers_detach_keys_are_ordinary_keys(terminal):
    terminal.type(f"$X sh -c 'stty raw; {UP}; head -c 2 | od -An -tx1'\n")
    terminal.expect("up1")
    wait_until(lambda: terminal.is_raw)
    terminal.type(CTRL_P + CTRL_Q)
    terminal.expect("10 11")
    assert terminal.exit_code() == 0


def test_ctrl_c_in_a_pipeline(terminal):
    terminal.type(f"set -o pipefail; $X sh -c '{UP}; exec sleep 1000' | cat\n")
    terminal.expect("up1")
    terminal.type(CTRL_C)
    assert terminal.exit_code() == 130


def test_ctrl_c_ends_a_calling_script(lab):
    lab.write(
        "script",
        f"taskberth exec sh -c '{UP}; read -r _; echo read$((1)); exec sleep 1000'\nexit 1",
    )
    with closing(Terminal(lab)) as terminal:
        terminal.type("bash script\nline\n")
        terminal.expect("read1")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 130
