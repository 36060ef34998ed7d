"""Each piece of advice is pasted into a settings file, and judged by what it then does."""

import pytest
from msgspec.structs import replace

from taskberth.reports.report import make_report
from taskberth.settings import Settings
from tests.reports.made_up import CPU, GPU, MadeUp
from tests.wdl.running import events, start, task

BOTH = (GPU, CPU)


@pytest.fixture
def pasted(tmp_path):
    def paste(run, state="succeeded"):
        report = make_report(run.write(tmp_path, state), tmp_path, 0.25)
        (tmp_path / "advice.toml").write_text(report.settings)
        return Settings.load(str(tmp_path / "advice.toml"))

    return paste


def profiles(settings, written, name="job"):
    return settings.for_task(name).applied_to(written)


@pytest.mark.parametrize("name", ["job", 'a*[b]?."\\\x7f\x9b\n]'])
def test_sizes_shrink_to_the_largest_call_of_that_task_alone(pasted, name):
    run = MadeUp()
    run.call("one", task=name, cores=1.04, gib=1)
    run.call("two", task=name, cores=0.5, gib=3)
    run.call("full")
    settings = pasted(run)
    assert profiles(settings, [CPU], name) == (replace(CPU, cpus=1, memory_mib=4096),)
    for other in ("full", name.replace("*", "xyz").replace("job", "jobs")):
        assert profiles(settings, [CPU], other) == (CPU,)


def test_a_profile_that_did_not_run_keeps_its_size(pasted):
    run = MadeUp()
    run.call("job", profiles=BOTH, cores=1, gib=1)
    assert profiles(pasted(run), BOTH) == (replace(GPU, cpus=1, memory_mib=2048), CPU)


def test_what_a_short_call_was_seen_to_use_is_not_taken_away(pasted):
    run = MadeUp()
    run.call("job-1", profiles=(GPU,), cores=1, gib=1, load=30, gpu_mib=2000)
    run.call("job-2", 600, profiles=(GPU,), cores=1, gib=1, load=30, gpu_mib=2000)
    run.call("job-3", 1200, 1.5, profiles=(GPU,), cores=2, gib=3, gpu_mib=4000)
    assert dict(pasted(run).tasks)["job"] == {"cpus": 2, "memory": 4096, "gpu_memory": 5120}


def test_a_task_with_no_limit_is_told_to_book_what_it_used(pasted):
    unlimited = replace(CPU, memory_mib=1024, limits_memory=False)
    run = MadeUp()
    run.call("job", profiles=(unlimited,), gib=20)
    assert profiles(pasted(run), [unlimited]) == (replace(CPU, memory_mib=25 * 1024),)


def test_no_share_is_advised_under_slurm(pasted):
    run = MadeUp()
    for n in range(2):
        run.call(f"job-{n}", profiles=(GPU,), load=30, gpu_mib=4000, job=f"Slurm job {n} on a")
    assert pasted(run).tasks == ()


def test_no_advice_is_said_to_be_none(lab):
    MadeUp().write(lab.state_dir())
    assert lab.run("taskberth", "report", "--advice").stdout.startswith("# The figures suggest no")


def test_memory_grows_to_what_a_retry_needed(pasted):
    run = MadeUp()
    run.call("job", 0, code=137, gib=1)
    run.call("job", 700, memory_mib=16384, gib=1)
    assert profiles(pasted(run), [CPU]) == (replace(CPU, memory_mib=16384),)


@pytest.mark.parametrize(
    "other",
    [
        lambda run: run.call("job-2", code=1, cores=1, gib=1),
        lambda run: run.call("job-2", cores=None, gib=None),
        lambda run: run.hit("job-2", 1, 600),
    ],
    ids=["failed", "unmeasured", "cached"],
)
def test_nothing_shrinks_unless_every_call_was_seen_through(pasted, other):
    run = MadeUp()
    run.call("job-1", cores=1, gib=1)
    other(run)
    assert pasted(run, "failed").tasks == ()


@pytest.mark.parametrize(
    ("load", "gpu_mib", "calls", "wanted"),
    [
        (0, 0, 1, {"gpus": 0}),
        (None, 0, 2, {}),
        (0, None, 2, {}),
        (30, 4000, 2, {"gpu_memory": 5120}),
        (30, 4000, 1, {}),
        (80, 4000, 2, {}),
        (30, 10000, 2, {}),
    ],
)
def test_an_unused_card_is_dropped_and_a_roomy_one_shared(pasted, load, gpu_mib, calls, wanted):
    run = MadeUp()
    for n in range(calls):
        run.call(f"job-{n}", 600 * n, profiles=(GPU,), load=load, gpu_mib=gpu_mib)
    assert dict(pasted(run).tasks).get("job", {}) == wanted


@pytest.mark.parametrize(
    ("on_cpu", "max_wait", "minutes", "new_max_wait"),
    [(900, None, 5, None), (1900, None, 20, None), (7800, None, 120, None), (1800, 30, 20, 1200)],
)
def test_the_wait_becomes_what_the_gpu_saves(pasted, on_cpu, max_wait, minutes, new_max_wait):
    run = MadeUp(max_wait=max_wait)
    run.call("job-1", 0, 600, profiles=BOTH)
    run.call("job-2", 0, on_cpu, profiles=BOTH, on=1, waited=max_wait or 1200)
    settings = pasted(run)
    assert profiles(settings, BOTH) == (replace(GPU, wait_seconds=60 * minutes), CPU)
    assert settings.max_wait == new_max_wait


def test_a_run_time_may_come_from_an_earlier_run_of_the_workflow(pasted, tmp_path):
    run = MadeUp()
    for name, hours_before, seconds in (("flow", 2, 600), ("another", 1, 5000)):
        earlier = MadeUp(name, run.began - 3600 * hours_before)
        earlier.call("job", seconds=seconds, profiles=BOTH)
        earlier.write(tmp_path)
    run.call("job", seconds=7800, profiles=BOTH, on=1, waited=1200)
    assert profiles(pasted(run), BOTH)[0].wait_seconds == 7200


def test_profiles_that_a_settings_file_cannot_give_are_left_alone(pasted):
    unlimited = tuple(replace(profile, limits_memory=False) for profile in BOTH)
    run = MadeUp()
    run.call("job-1", 0, 600, profiles=unlimited, gib=1)
    run.call("job-2", 0, 7800, profiles=unlimited, on=1, waited=1200)
    assert pasted(run).tasks == ()


def test_a_real_run_takes_its_own_advice(lab, gpus):
    gpus.install("L4")
    lab.env |= {"TASKBERTH_MAX_CPUS": "8", "TASKBERTH_MAX_MEMORY": "32GiB"}
    runtime = 'gpu: true\ncpu: 4\nmemory: "8 GiB"'
    lab.write("job.wdl", task('[ -z "$CUDA_VISIBLE_DEVICES" ] || sleep 3', runtime))
    start(lab, "job.wdl", "--runtime", "host").finish()
    lab.run("taskberth", "report", "-o", "advice.toml")
    start(lab, "job.wdl", "--runtime", "host", "--config", "advice.toml").finish()
    got = [(e["resource_type"], e["cpus"], e["memory_mib"]) for e in events(lab, "reserved")]
    assert got == [("nvidia-l4", 4, 8192), ("cpu", 1, 1024)]
