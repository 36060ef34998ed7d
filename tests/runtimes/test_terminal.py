"""`exec` at a terminal. tests/cli has more of this, on Docker and the host."""

from contextlib import closing

from tests.rig.images import TINY
from tests.rig.terminal import CTRL_C, CTRL_Z, PROMPT, Terminal
from tests.runtimes.runtimes import on


@on("podman", "apptainer as root")
def test_typing_ctrl_z_and_ctrl_c(lab, runtime):
    enter = " ".join(lab.engine.sandbox.enter(lab.work))
    # catatonit starts it with SIGTSTP blocked, so there it stops itself, as an editor would.
    stop = "kill -STOP $$;" * (runtime.kind == "podman")
    command = f"sh -c '[ -t 0 ] && echo up$((1)); {stop} exec tr a-z A-Z'"
    with closing(Terminal(lab)) as terminal:
        terminal.type(f"{enter} taskberth exec --image {TINY} {command}\n")
        terminal.expect("up1")
        terminal.type(CTRL_Z)
        terminal.expect("Stopped")
        terminal.expect(PROMPT)
        terminal.type("fg\n")
        terminal.expect("tr a-z")
        terminal.type("resumed\n")
        terminal.expect("RESUMED")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 130
        assert not terminal.is_raw
