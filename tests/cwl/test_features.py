"""The requirements that shape a launch, and HealthOmics' habits."""

import json
from pathlib import Path

import pytest

from tests.cwl.running import (
    IMAGE,
    failure,
    file,
    glob,
    listing,
    outputs,
    said,
    scattered,
    start,
    step,
    text,
    tool,
    workflow,
)
from tests.wdl.running import events

on_docker_and_host = pytest.mark.parametrize("image", [IMAGE, None], ids=["docker", "host"])


@pytest.fixture(autouse=True)
def _on_docker(docker):
    pass


def all_said(lab, *flags, **tools):
    steps = {name: step(each) for name, each in tools.items()}
    run = start(lab, workflow(steps, {name: f"{name}/said" for name in steps}), *flags)
    return {name: text(output) for name, output in outputs(run).items()}


def test_the_container_is_as_cwltool_would_make_it(lab, docker):
    entry = docker.import_image("lab/cwl-entry:1", 'ENTRYPOINT ["echo", "entered"]')
    fixed = {"DockerRequirement": {"dockerPull": IMAGE, "dockerOutputDirectory": "/results"}}
    devices = "echo $(ls /sys/class/net | grep -E '^(lo|eth)')"
    shm = "df -m /dev/shm | awk 'NR == 2 {print $2}'"
    chosen = {"image": {"type": "string", "default": "tiny"}}
    assert all_said(
        lab,
        closed=tool(devices),
        open=tool(devices, requirements={"NetworkAccess": {"networkAccess": True}}),
        root=tool("touch /x || echo read-only; touch /tmp/x && echo $TMPDIR"),
        home=tool("echo $HOME $PWD", requirements=fixed),
        entry=tool("", image=entry, baseCommand="word"),
        shm=tool(shm, requirements={"cwltool:ShmSize": {"shmSize": "300m"}}),
        computed=tool("echo pulled", image="lab/$(inputs.image):1", inputs=chosen),
        by_id=tool("echo found", requirements={"DockerRequirement": {"dockerImageId": IMAGE}}),
    ) == {
        "closed": "lo",
        "open": "eth0 lo",
        "root": "read-only\n/tmp",
        "home": "/results /results",
        "entry": "entered word",
        "shm": "300",
        "computed": "pulled",
        "by_id": "found",
    }


@on_docker_and_host
def test_streams_and_staged_files(lab, image):
    data = lab.write("data.txt", "original\n")
    job = tool(
        "cat; echo edited >> copy; echo oops >&2; cat sub/note",
        image=image,
        requirements=listing(
            {"entry": "$(inputs.data)", "entryname": "copy", "writable": True},
            {"entry": "$(inputs.word)", "entryname": "sub/note"},
        ),
        inputs={"data": "File", "word": "string"},
        stdin="$(inputs.data.path)",
        outputs={"said": "stdout", "errors": "stderr", "copy": glob("copy")},
    )
    got = outputs(start(lab, job, inputs={"data": file(data), "word": "'$HOME' `x`"}))
    assert {name: text(output) for name, output in got.items()} == {
        "said": "original\n'$HOME' `x`",
        "errors": "oops",
        "copy": "original\nedited",
    }
    assert data.read_text() == "original\n"


@on_docker_and_host
def test_a_time_limit_ends_a_job_that_ignores_sigterm(lab, image):
    limit = {"ToolTimeLimit": {"timelimit": 1}}
    job = tool("trap '' TERM; sleep 600", image=image, requirements=limit)
    log = failure(start(lab, job, env={"TASKBERTH_STOP_GRACE": "0.2s"}))
    assert "time limit" in log
    assert "out of memory" not in log
    assert not lab.containers()


# Needs about 1.2 GiB, all at once.
GREEDY = 'dd if=/dev/zero of=/dev/null bs=1200M count=1 && echo "$1"'


def test_ram_max_limits_and_the_hint_retries_with_more(lab):
    sized = {"ResourceRequirement": {"ramMax": 1024, "coresMax": 2, "omicsRetryOn5xx": False}}
    job = tool(GREEDY, "$(runtime.cores) $(runtime.ram)", requirements=sized)
    log = failure(start(lab, job))
    assert "out of memory" in log
    assert "OutOfMemoryRetry" in log
    run = start(lab, job | {"hints": {"arv:OutOfMemoryRetry": {"memoryRetryMultiplier": 1.1}}})
    assert said(run) == "2 1536"
    assert "Unknown hint" not in run.stderr


def test_ram_min_is_booked_and_limits_only_when_strict(lab):
    limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; true"
    job = tool(limit, requirements={"ResourceRequirement": {"ramMin": 1500}})
    assert said(start(lab, job)) != str(1500 * 2**20)
    assert said(start(lab, job, "--strict-memory-limit")) == str(1500 * 2**20)
    assert [event["memory_mib"] for event in events(lab, "reserved")] == [1500, 1500]


def test_a_daemon_restart_is_retried_unless_omics_retry_on_5xx_is_false(lab, private_docker):
    daemon = private_docker()
    gate = lab.write("gate/closed", "")
    runs = {
        retried: start(
            lab,
            tool(
                'echo is-$((1 + 1)) >&2; [ -e "$1/closed" ] && sleep 600; echo through',
                "$(inputs.gate.path)",
                requirements={"ResourceRequirement": {} if retried else {"omicsRetryOn5xx": False}},
                inputs={"gate": "Directory"},
            ),
            inputs={"gate": file(gate.parent, "Directory")},
            name=f"retried-{retried}",
        )
        for retried in (True, False)
    }
    for run in runs.values():
        run.wait_for_stderr("is-2")
    gate.unlink()
    daemon.restart()
    assert said(runs[True]) == "through"
    assert "was interrupted" in failure(runs[False])


def test_a_secret_reaches_the_job_and_no_log_record_or_cache(lab):
    job = tool(
        'cat token | wc -c; [ "$1" = "$(cat token)" ]',
        "$(inputs.token)",
        requirements=listing({"entryname": "token", "entry": "$(inputs.token)"}),
        hints={"cwltool:Secrets": {"secrets": ["token"]}},
        inputs={"token": "string"},
    )
    flags = "--cachedir", lab.root / "cache", "--leave-tmpdir"
    run = start(lab, job, *flags, inputs={"token": "hunter2"})
    assert said(run) == "7"
    assert "hunter2" not in run.stderr
    kept = [p for top in ("cache", "tmp", "home/state") for p in (lab.root / top).rglob("*")]
    assert not [path for path in kept if path.is_file() and b"hunter2" in path.read_bytes()]


def test_outputs_belong_to_the_user_whoever_the_job_runs_as(lab):
    job = tool("mkdir -p d/e; id -u > d/e/uid", outputs={"d": glob("d", "Directory")})
    for flags, inside in (((), "4321"), (["--no-match-user"], "0")):
        run = start(lab, job, *flags, user=4321, name=f"as-{inside}")
        made = Path(outputs(run)["d"]["path"], "e/uid")
        assert (made.read_text().strip(), made.stat().st_uid) == (inside, 4321)
    assert not list((lab.root / "tmp").iterdir())


def test_a_wide_scatter_needs_few_open_files(lab):
    wide = scattered(tool("echo $1", "$(inputs.i)", image=None), 300)
    limited = lab.write("limited", '#!/bin/sh\nulimit -n 256; exec taskberth-cwl --quiet "$@"')
    assert said(start(lab, wide, program=limited)) == [str(i) for i in range(300)]


def test_a_loop_runs_a_job_for_each_turn(lab, node):
    count = {"glob": "said.txt", "loadContents": True, "outputEval": "$(+self[0].contents)"}
    double = tool(
        "echo $(($1 * 2))",
        "$(inputs.n)",
        inputs={"n": "int"},
        outputs={"next": {"type": "int", "outputBinding": count}},
    )
    loop = {"cwltool:Loop": {"loopWhen": "$(inputs.n < 5)", "loop": {"n": "next"}}}
    looped = workflow(
        {"double": step(double, n={"default": 1}) | {"requirements": loop}},
        {"last": "double/next"},
        requirements={"InlineJavascriptRequirement": {}},
    )
    assert json.loads(start(lab, looped).finish().stdout) == {"last": 8}


def test_runtime_has_only_the_standards_fields_for_a_tool_that_asks_for_no_card(lab):
    runtime = json.loads(said(start(lab, tool('echo "$1"', " $(runtime) x", image=None)))[:-1])
    assert sorted(runtime) == ["cores", "outdir", "outdirSize", "ram", "tmpdir", "tmpdirSize"]
