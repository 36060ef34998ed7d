"""Starts WDL runs as a user would, by either command."""

import json
import textwrap

import pytest

IMAGE = "lab/tiny:1"
MINIWDL_BACKEND = {"MINIWDL__SCHEDULER__CONTAINER_BACKEND": "taskberth"}

by_either_command = pytest.mark.parametrize("program", ["taskberth", "miniwdl"])


def start(lab, file, *arguments, program="taskberth", env=None):
    backend = MINIWDL_BACKEND if program == "miniwdl" else {}
    return lab.start(program, "run", file, *arguments, env={**backend, **(env or {})})


def outputs(process):
    """The finished run's outputs, by their bare names."""
    named = json.loads(process.finish().stdout)["outputs"]
    return {name.partition(".")[2]: value for name, value in named.items()}


def task(command, runtime="", *, output="Array[String] said = read_lines(stdout())", version="1.1"):
    return (
        f"version {version}\ntask job {{\n  command <<<\n{textwrap.dedent(command)}\n  >>>\n"
        f'  runtime {{\n    docker: "{IMAGE}"\n    {runtime}\n  }}\n  output {{ {output} }}\n}}\n'
    )


def hold(lab, gpu):
    """Another run that has the card until the test ends, or signals it."""
    holder = lab.start("taskberth", "exec", "--gpu", gpu, "--", "sh", "-c", "echo held; sleep 600")
    holder.wait_for_stdout("held")
    return holder


def events(lab, kind):
    """The events of one kind, from all of the lab's run records."""
    records = sorted((lab.state_dir() / "runs").glob("*.jsonl"))
    lines = (json.loads(line) for path in records for line in path.read_text().splitlines())
    return [line for line in lines if line.get("event") == kind]
