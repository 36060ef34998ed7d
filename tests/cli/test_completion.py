"""Completion, as the shells ask for it."""

import pytest

from tests.reports.made_up import MadeUp

# What readline does at a Tab: sets the variables, and calls the function that `complete` names.
TAB = """
eval "$(taskberth completion bash)"
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
[[ $(complete -p taskberth) =~ -F\\ ([^ ]+) ]] && ${BASH_REMATCH[1]} taskberth
echo ${COMPREPLY[@]}
"""


def offered(lab, line):
    result = lab.run("bash", "-c", TAB, "bash", f"taskberth {line}")
    assert result.stderr == ""
    return sorted(result.stdout.split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ru", "run runs"),
        ("runs ", "list prune show"),
        ("runs prune --ol", "--older-than"),
        ("run flow.wdl --runtime ho", "host"),
        ("run --cache-behavior ", "always on-failure"),
        ("exec --gpu nvidia-h1", "nvidia-h100"),
        ("cache list --cache def", "default"),
        ("run ", "flow.wdl"),
        ("run flow.wdl --priority ", ""),
        ("report --config absent.toml ", ""),
    ],
)
def test_bash_completes_commands_options_and_values(lab, gpus, line, words):
    gpus.install("H100")
    lab.write("flow.wdl", "")
    assert offered(lab, line) == words.split()


def test_bash_completes_run_ids(lab):
    run = MadeUp()
    run.write(lab.state_dir())
    assert offered(lab, "report ") == [run.id, "last"]
    assert offered(lab, "cache why 2") == [run.id]


@pytest.mark.parametrize(("shell", "registers"), [("zsh", "compdef"), ("fish", "complete ")])
def test_other_shells_get_their_own_code(lab, shell, registers):
    assert registers in lab.run("taskberth", "completion", shell).stdout
