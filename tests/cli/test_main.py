import pytest

from taskberth.cli.main import COMMANDS
from tests.rig.user import ASCII_LOCALE


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(lab, command):
    assert f"usage: taskberth {command}" in lab.run("taskberth", command, "--help").stdout


def test_a_misspelt_command_gets_a_suggestion(lab):
    result = lab.run("taskberth", "stauts", check=False)
    assert (result.returncode, "did you mean status?" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["runs list", "runs show last", "report --csv"])
def test_names_are_printed_as_utf8_whatever_the_locale(lab, command):
    lab.run("taskberth", "exec", lab.write("grüß", "#!/bin/sh\n"))
    assert "grüß" in lab.run("taskberth", *command.split(), env=ASCII_LOCALE).stdout
