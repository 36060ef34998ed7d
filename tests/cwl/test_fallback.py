"""Which profile a job gets, by a fallback order or by CUDARequirement."""

import json
import os

import pytest

from tests.cwl.running import (
    L4,
    L40S,
    cache_calls,
    cuda,
    failure,
    fallback,
    file,
    listing,
    outputs,
    said,
    save,
    scattered,
    start,
    step,
    text,
    tool,
    workflow,
)
from tests.rig.waiting import wait_until
from tests.wdl import running as wdl

WHERE = 'echo "$AWS_HEALTHOMICS_RESOURCE_TYPE $NVIDIA_VISIBLE_DEVICES" "$@"'
SIZES = "$(runtime.cores)", "$(runtime.ram)"
ORDER = fallback(L40S, L4 | {"cpu": 3}, {"cpu": 2, "memory": "3 GiB"})
SHORT_WAIT = {"TASKBERTH_MAX_WAIT": "0.3s"}


@pytest.fixture(autouse=True)
def _cards_reach_containers(docker):
    docker.require_gpus()


def test_takes_each_profile_in_turn_and_shows_it_in_runtime(lab, gpus):
    l4, l40s = gpus.install("L4", "L40S")
    job = tool(WHERE, *SIZES, hints=ORDER)
    assert said(start(lab, job)) == f"nvidia-l40s {l40s.uuid} 4 32768"
    wdl.hold(lab, "nvidia-l40s")
    assert said(start(lab, job, env=SHORT_WAIT)) == f"nvidia-l4 {l4.uuid} 3 16384"
    wdl.hold(lab, "nvidia-l4")
    run = start(lab, job, env=SHORT_WAIT)
    assert said(run) == "cpu void 2 3072"
    assert "Unknown hint" not in run.stderr


def test_a_document_with_the_hint_still_runs_under_cwltool(lab):
    job = tool('echo "$1"', "$(runtime.cores)", image=None, hints=ORDER)
    assert said(start(lab, job, program="cwltool")) == "1"


@pytest.mark.parametrize("version", ["v1.0", "v1.1", "v1.2"])
def test_the_order_as_a_requirement_with_an_expression(lab, version):
    order = fallback(L4, {"cpu": "$(inputs.threads)"})
    job = tool(WHERE, *SIZES, requirements=order, inputs={"threads": "int"}, cwlVersion=version)
    assert said(start(lab, job, inputs={"threads": 5})) == "cpu void 5 1024"


def test_an_order_from_an_input_is_not_evaluated_again(lab):
    hint = {"taskberth:ResourceFallback": {"omicsResourceFallbackOrder": "$(inputs.order)"}}
    job = tool(WHERE, *SIZES, hints=hint, inputs={"order": "Any", "n": "int"})
    assert said(start(lab, job, inputs={"order": [L4, {"cpu": 3}], "n": 2})) == "cpu void 3 1024"
    run = start(lab, job, inputs={"order": [{"cpu": "$(inputs.n)"}], "n": 2})
    assert 'cpu cannot be "$(inputs.n)"' in failure(run)


def test_the_nearest_order_holds_and_replaces_a_tools_own_sizes(lab):
    sized = tool(WHERE, *SIZES, requirements={"ResourceRequirement": {"coresMin": 7}})
    steps = {"outer": step(sized), "own": step(tool(WHERE, *SIZES, hints=fallback({"cpu": 2})))}
    both = workflow(steps, {"outer": "outer/said", "own": "own/said"}, hints=fallback({"cpu": 3}))
    got = {name: text(output) for name, output in outputs(start(lab, both)).items()}
    assert got == {"outer": "cpu void 3 1024", "own": "cpu void 2 1024"}


def test_a_gpu_only_job_fails_unretried_when_its_wait_runs_out(lab, gpus):
    gpus.install("L4")
    wdl.hold(lab, "nvidia-l4")
    log = failure(start(lab, tool(WHERE, hints=fallback(L4)), env=SHORT_WAIT))
    assert "ALL_PROFILES_INSTANCE_RESERVATION_FAILED" in log
    assert "is held by sh" in log
    assert len(wdl.events(lab, "callfailed")) == 1


def test_a_fallback_restages_its_files_without_copying_again_and_is_cached(lab, gpus):
    gpus.install("L4")
    wdl.hold(lab, "nvidia-l4")
    data = lab.write("data/table", "rows")
    staged = listing(
        {"entry": "$(inputs.data)", "entryname": "in/copy", "writable": True},
        {"entry": "threads=$(runtime.cores)", "entryname": "config"},
    )
    job = tool(
        "echo $(cat config in/copy/table); stat -c %i in/copy/table",
        requirements=staged,
        hints=fallback(L4, {"cpu": 2}),
        inputs={"data": "Directory"},
    )
    options = {"inputs": {"data": file(data.parent, "Directory")}}
    run = start(lab, job, "--cachedir=cache", env={"TASKBERTH_MAX_WAIT": "2s"}, **options)
    copy = wait_until(lambda: next((lab.root / "tmp").glob("*/*/in/copy/table"), None))
    # A link keeps the number from being used again.
    os.link(copy, kept := lab.root / "first-copy")
    expected = f"threads=2rows\n{kept.stat().st_ino}"
    assert said(run) == expected
    assert said(start(lab, job, "--cachedir=cache", **options)) == expected
    assert cache_calls(lab)["job"].outcome == "hit"


def test_cuda_requirement_picks_cards_by_capability_version_count_and_type(lab, gpus):
    t4, h100, *l4s = gpus.install("T4", "H100", "L4", "L4")
    asks = {
        "at_least": cuda("9.0", "12.0"),
        "one_of": cuda(["7.0", "7.5"]),
        "a_range": cuda(["8.9"], cudaDeviceCountMin=1, cudaDeviceCountMax=3),
        "a_type": cuda("nvidia-tesla-t4"),
    }
    steps = {
        name: step(tool(WHERE, "$(runtime.cudaDeviceCount)", requirements=ask))
        for name, ask in asks.items()
    }
    run = start(lab, workflow(steps, {name: f"{name}/said" for name in steps}))
    assert {name: text(output) for name, output in outputs(run).items()} == {
        "at_least": f"nvidia-h100 {h100.uuid} 1",
        "one_of": f"nvidia-tesla-t4 {t4.uuid} 1",
        "a_range": f"nvidia-l4 {l4s[0].uuid},{l4s[1].uuid} 2",
        "a_type": f"nvidia-tesla-t4 {t4.uuid} 1",
    }


def test_a_count_range_settles_for_the_cards_that_are_free(lab, gpus):
    gpus.install("L4", "L4")
    wdl.hold(lab, "nvidia-l4")
    ask = cuda("nvidia-l4", cudaDeviceCountMin=1, cudaDeviceCountMax=2)
    job = tool(WHERE, "$(runtime.cudaDeviceCount)", requirements=ask)
    _, cards, count = said(start(lab, job)).split()
    assert (cards.count("GPU-"), count) == (1, "1")


@pytest.mark.parametrize(
    ("ask", "reason"),
    [(cuda("9.0"), "compute capability 9.0 or later"), (cuda(version="99.1"), "CUDA 99.1")],
    ids=["capability", "version"],
)
def test_an_unmet_cuda_requirement_fails_and_a_hint_runs_on_the_cpu(lab, gpus, ask, reason):
    gpus.install("L4")
    assert reason in failure(start(lab, tool(WHERE, requirements=ask)))
    assert said(start(lab, tool(WHERE, hints=ask))) == "cpu void"


def test_a_job_cannot_name_other_cards_than_its_own(lab, gpus):
    _, l4 = gpus.install("T4", "L4")
    names = ("NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    in_container, on_host = (
        tool(
            f'echo "${name}"',
            image=image,
            requirements=cuda("nvidia-l4") | {"EnvVarRequirement": {"envDef": {name: "all"}}},
        )
        for name, image in zip(names, ("lab/tiny:1", None), strict=True)
    )
    both = workflow({"a": step(in_container), "b": step(on_host)}, {"said": ["a/said", "b/said"]})
    assert said(start(lab, both)) == [l4.uuid, l4.uuid]


def spans_by_card(lines):
    spans = {}
    for card, began, ended in map(str.split, lines):
        spans.setdefault(card, []).append((float(began), float(ended)))
    return {card: sorted(found) for card, found in spans.items()}


def assert_no_overlap(spans):
    for card, found in spans.items():
        for (_, ended), (began, _) in zip(found, found[1:], strict=False):  # noqa: RUF007
            assert ended <= began, f"two tasks had {card} at once: {found}"


# The kernel's clock, which all containers share.
TIMED = """read began _ < /proc/uptime; sleep 0.4; read ended _ < /proc/uptime
echo "$NVIDIA_VISIBLE_DEVICES $began $ended"
"""


def test_six_scattered_steps_take_turns_on_one_card(lab, gpus):
    (card,) = gpus.install("L4")
    spans = spans_by_card(said(start(lab, scattered(tool(TIMED, requirements=cuda()), 6))))
    assert list(spans) == [card.uuid]
    assert len(spans[card.uuid]) == 6
    assert_no_overlap(spans)


def test_a_cwl_run_and_a_wdl_run_share_two_cards(lab, gpus):
    cards = gpus.install("L4", "L4")
    task = wdl.task(
        TIMED, 'acceleratorType: "nvidia-l4"', output="String said = read_string(stdout())"
    )
    four = "workflow four { scatter (i in range(4)) { call job }\n"
    lab.write("four.wdl", task + four + "output { Array[String] said = job.said } }")
    save(lab, scattered(tool(TIMED, requirements=cuda("nvidia-l4")), 4), "four.cwl")
    # Both runs are waiting by the time that the cards come free.
    holders = [wdl.hold(lab, "nvidia-l4") for _ in cards]
    runs = [lab.start("taskberth", "run", name) for name in ("four.cwl", "four.wdl")]
    for run in runs:
        run.wait_for_stderr("waits for nvidia-l4")
    for holder in holders:
        holder.send_signal(15)
    from_cwl = text(json.loads(runs[0].finish().stdout)["said"])
    from_wdl = wdl.outputs(runs[1])["said"]
    spans = spans_by_card([*from_cwl, *from_wdl])
    assert set(spans) == {card.uuid for card in cards}
    assert sum(map(len, spans.values())) == 8
    assert_no_overlap(spans)


def test_jobs_that_wait_for_a_card_do_not_hold_up_cpu_jobs(lab, gpus):
    gpus.install("L4")
    holder = wdl.hold(lab, "nvidia-l4")
    waiting = scattered(tool("true", image=None, requirements=cuda()), 40)
    quick = tool("echo cpu-job-ran >&2", image=None)
    late = step(quick | {"inputs": {"after": "File"}}, after="first/said")
    run = start(lab, workflow({"gpu": step(waiting), "first": step(tool("true")), "late": late}))
    run.wait_for_stderr("late: finished")
    holder.send_signal(15)
    run.finish()
