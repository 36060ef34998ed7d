import pytest

from taskberth.cli.main import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(lab, command):
    assert f"usage: taskberth {command}" in lab.run("taskberth", command, "--help").stdout


def test_a_misspelt_command_gets_a_suggestion(lab):
    result = lab.run("taskberth", "stauts", check=False)
    assert (result.returncode, "did you mean status?" in result.stderr) == (2, True)
