"""`taskberth exec`, on the host and in an image, without a terminal."""

import hashlib
import os
import shlex
import signal

import pytest

from tests.rig.waiting import wait_until
from tests.runtimes.tasks import USER, card_is_free, sleepers

TYPE = ["sh", "-c", "echo $AWS_HEALTHOMICS_RESOURCE_TYPE"]
STAY = "echo up; while :; do sleep 0.05; done"


@pytest.fixture(params=["host", "image"])
def either(request, lab):
    """The start of an exec command line, for each place that it can run."""
    if request.param == "host":
        return ["taskberth", "exec"]
    lab.docker = request.getfixturevalue("docker")
    return ["taskberth", "exec", "--image", lab.docker.image]


def shell(lab, script, exec_words, **options):
    """Run a bash script, in which EXEC stands for those words."""
    script = script.replace("EXEC", shlex.join(exec_words))
    return lab.run("bash", "-o", "pipefail", "-c", script, **options)


def holding(lab, gpu):
    holder = lab.start("taskberth", "exec", "--gpu", gpu, "sh", "-c", STAY)
    holder.wait_for_stdout("up")
    return holder


def test_streams_folder_variables_and_code_pass_through(lab, either):
    lab.write("a b:c,d/note", "noted ")
    script = 'cat note -; echo "$PWD $GIVEN $1" >&2; exit 7'
    command = [*either, "-e", "GIVEN=a b", "--", "sh", "-c", script, "sh", "--gpu"]
    result = lab.run(*command, input="typed", cwd="a b:c,d", check=False)
    assert (result.returncode, result.stdout) == (7, "noted typed")
    assert result.stderr == f"{lab.work}/a b:c,d a b --gpu\n"


def test_large_binary_data(lab, either):
    (lab.work / "data").write_bytes(data := os.urandom(20 << 20))
    result = shell(lab, "cat data | EXEC cat | sha256sum", either)
    assert result.stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_input_that_is_never_read_or_never_ends(lab, either):
    assert shell(lab, "EXEC echo done < <(yes)", either).stdout == "done\n"
    assert shell(lab, "EXEC echo done < <(sleep 1000 2>&-)", either).stdout == "done\n"


def test_closed_input_reads_as_empty(lab, either):
    assert shell(lab, "EXEC wc -c <&-", either).stdout == "0\n"


def test_closed_output_is_dropped(lab):
    script = "EXEC -v sh -c 'echo lost && echo lost >&2 && exit 3' >&- 2>&-"
    assert shell(lab, script, ["taskberth", "exec"], check=False).returncode == 3


def test_a_broken_pipe_ends_the_command(lab, either):
    result = shell(lab, "EXEC yes | head -n 1", either, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (141, "y\n", "")


def test_a_broken_pipe_ends_a_container_that_ignores_it(lab, docker):
    words = ["taskberth", "exec", "--image", docker.image]
    script = "EXEC sh -c 'trap \"\" PIPE; while echo y; do sleep 0.1; done' | head -n 1"
    assert shell(lab, script, words, check=False).returncode == 141


def test_output_that_cannot_be_written_is_a_failure(lab, either):
    result = shell(lab, "EXEC /bin/echo lost >/dev/full", either, check=False)
    assert result.returncode != 0
    assert "No space left on device" in result.stderr


@pytest.mark.parametrize(
    ("command", "code"),
    [(["no-such-program"], 127), (["./plain"], 126), (["sh", "-c", "kill -USR1 $$"], 138)],
)
def test_exit_codes(lab, either, command, code):
    lab.write("plain", "not a program")
    result = lab.run(*either, *command, check=False)
    assert result.returncode == code
    assert code > 128 or command[0] in result.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "give the command"),
        ("-- ''", "give the command"),
        ("--gpus any true", "--gpus"),
        ("--gpu l4 true", "did you mean nvidia-l4"),
        ("--gpu any:0 true", "'0'"),
        ("--cpus many true", "'many'"),
        ("--memory lots true", "'lots'"),
        ("--wait soon true", "'soon'"),
        ("--input absent true", "absent does not exist"),
        ("--image '' true", "name is empty"),
        ("--image lab/tiny:1 true", "no Docker daemon answers"),
    ],
)
def test_own_failures_exit_125(lab, arguments, said):
    result = lab.run("taskberth", "exec", *shlex.split(arguments), check=False)
    assert result.returncode == 125
    assert said in result.stderr


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (r"EXEC echo $'a\xff'", "argument 'a\\udcff' is not UTF-8"),
        (r"EXEC -e TOKEN=$'\xff' true", "variable 'TOKEN' is not UTF-8"),
        ("cd /; EXEC true", "the current folder is /"),
    ],
)
def test_what_no_container_can_be_given(lab, docker, script, said):
    result = shell(lab, script, ["taskberth", "exec", "--image", docker.image], check=False)
    assert (result.returncode, result.stdout) == (125, "")
    assert said in result.stderr


@pytest.mark.parametrize("text", [b"#!/bin/sh\r\nexit 1\r\n", b"\xef\xbb\xbf#!/bin/sh\nexit 1\n"])
def test_a_script_saved_for_windows_is_named_as_the_cause(lab, either, text):
    lab.write("script", "#!").write_bytes(text)
    assert "CRLF ending or a BOM" in lab.run(*either, "./script", check=False).stderr


def test_a_deleted_folder(lab):
    result = shell(lab, "mkdir a; cd a; rmdir ../a; EXEC true", ["taskberth", "exec"], check=False)
    assert result.returncode == 125


def test_files_belong_to_the_caller_and_outside_inputs_are_read_only(lab, docker):
    data, linked = lab.write("data", "read "), lab.write("linked", "too")
    data.chmod(0o666)
    lab.run("sh", "-c", f"mkdir here; ln -s {linked} here/link", user=USER)
    options = ["--image", docker.image, "--input", data, "--input", "link"]
    script = f"cat {data} link > made; ! touch {data}"
    lab.run("taskberth", "exec", *options, "sh", "-c", script, user=USER, cwd="here")
    made = lab.work / "here/made"
    assert (made.read_text(), made.stat().st_uid) == ("read too", USER)


def test_fallback_in_order(lab, gpus):
    lab.env["TASKBERTH_MAX_CPUS"] = "4"
    gpus.install("L4", "L40S")
    order = ["taskberth", "exec", "--gpu", "nvidia-l40s", "--gpu", "nvidia-l4", "--wait", "0.1s"]
    assert lab.run(*order, *TYPE).stdout == "nvidia-l40s\n"
    holding(lab, "nvidia-l40s")
    assert lab.run(*order, *TYPE).stdout == "nvidia-l4\n"
    holding(lab, "nvidia-l4")
    assert lab.run(*order, "--or-cpu", *TYPE).stdout == "cpu\n"
    refused = lab.run(*order, *TYPE, check=False)
    assert (refused.returncode, refused.stdout) == (75, "")
    assert "ALL_PROFILES_INSTANCE_RESERVATION_FAILED" in refused.stderr


def test_a_host_command_sees_only_its_cards(lab, gpus):
    _, card = gpus.install("T4", "L4")
    show = ["sh", "-c", "echo ${CUDA_VISIBLE_DEVICES-unset}"]
    assert lab.run("taskberth", "exec", "--gpu", "nvidia-l4", *show).stdout == f"{card.uuid}\n"
    assert lab.run("taskberth", "exec", *show).stdout == "\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_wait(lab, gpus, number):
    gpus.install("L4")
    holding(lab, "any")
    waiter = lab.start("taskberth", "exec", "--gpu", "any", "echo", "ran")
    waiter.wait_for_stderr("waits for")
    waiter.send_signal(number)
    assert (waiter.finish(check=False).returncode, waiter.stdout) == (128 + number, "")


def test_signals_go_to_the_command(lab, either):
    traps = "".join(f"trap 'echo got {name}' {name}; " for name in ("HUP", "INT", "USR1"))
    command = lab.start(*either, "sh", "-c", f"{traps} trap 'exit 9' TERM; {STAY}")
    command.wait_for_stdout("up")
    for name in ("HUP", "INT", "USR1"):
        command.send_signal(signal.Signals[f"SIG{name}"])
        command.wait_for_stdout(f"got {name}")
    command.send_signal(signal.SIGTERM)
    assert command.finish(check=False).returncode == 9


def test_signals_reach_a_command_that_makes_its_own_group(lab):
    command = lab.start("taskberth", "exec", "timeout", "1000", "sh", "-c", STAY)
    command.wait_for_stdout("up")
    command.send_signal(signal.SIGTERM)
    assert command.finish(check=False).returncode == 143


def test_nohup(lab, either):
    command = lab.start("nohup", *either, "sh", "-c", f"trap 'exit 9' TERM; {STAY}")
    command.wait_for_stdout("up")
    command.send_signal(signal.SIGHUP)
    command.send_signal(signal.SIGTERM)
    assert command.finish(check=False).returncode == 9


def test_a_nested_exec_shares_out_its_parents_grant(lab, gpus):
    _, card = gpus.install("T4", "L4")
    inner = "taskberth exec --gpu any -- printenv CUDA_VISIBLE_DEVICES"
    result = lab.run(
        "taskberth", "exec", "--gpu", "nvidia-l4", "sh", "-c", f"{inner} & {inner}; wait"
    )
    assert result.stdout.split() == [card.uuid] * 2


def test_an_exec_nested_in_a_host_task(lab, gpus):
    [card] = gpus.install("L4")
    source = """version 1.1
    task t {
      command { taskberth exec --gpu any -- printenv CUDA_VISIBLE_DEVICES }
      output { String out = read_string(stdout()) }
      runtime { gpu: true }
    }"""
    run = lab.run("taskberth", "run", lab.write("main.wdl", source), "--runtime", "host")
    assert card.uuid in run.stdout


def test_what_a_nested_exec_started_ends_with_the_outer_one(lab, gpus, either):
    gpus.install("L4")
    seconds = 10**8 + os.getpid()
    script = f"{shlex.join(either)} sleep {seconds} & until [ -e go ]; do sleep 0.05; done"
    outer = lab.start("taskberth", "exec", "--gpu", "any", "sh", "-c", script)
    wait_until(lambda: sleepers(seconds), timeout=90)
    lab.write("go", "")
    outer.finish()
    assert sleepers(seconds) == []
    assert card_is_free(lab)


def test_a_full_disk_under_any_commands_output_is_no_traceback(lab):
    result = shell(lab, "EXEC >/dev/full", ["taskberth", "status"], check=False)
    assert result.returncode == 2
    assert result.stderr.endswith("taskberth: [Errno 28] No space left on device\n")


def test_a_plain_command_loads_nothing_heavy(lab):
    imports = lab.run("taskberth", "exec", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "taskberth.runtimes.host" in loaded
    assert loaded.isdisjoint({"docker", "WDL", "rich", "pynvml", "blake3"})
