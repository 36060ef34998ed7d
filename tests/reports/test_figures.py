import csv
import io
import json
import random
import re
import time

import pytest

from taskberth.cli.output import json_text
from taskberth.errors import UsageError
from taskberth.reports import page
from taskberth.reports.gpu_hours import gpu_hours
from taskberth.reports.reading import read_history
from taskberth.reports.report import make_report
from taskberth.reports.spreadsheet import report_csv
from taskberth.reports.timeline import lay_out
from taskberth.runs import events
from taskberth.runs.record import Record
from taskberth.runs.usage import Usage
from tests.reports.made_up import CPU, GPU, MadeUp, pipeline


def report_of(run, folder, state="succeeded"):
    return make_report(run.write(folder, state), folder, 0.25)


def csv_rows(report):
    return list(csv.DictReader(io.StringIO(report_csv(report))))


def test_the_critical_path_follows_the_last_to_end_and_adds_up_to_the_run(tmp_path):
    run = MadeUp()
    run.call("quick", 1, 10)
    run.call("slow", 1, 100)
    run.call("aside", 12, 150)
    run.call("joined", 103, 50, waited=30)
    path = report_of(run, tmp_path).critical_path
    parts = [(n.call, n.engine_seconds, n.waiting_seconds, n.running_seconds) for n in path]
    assert parts == [pytest.approx(("slow", 1, 0, 100)), pytest.approx(("joined", 2, 30, 50))]


def test_each_card_has_a_lane_and_nothing_in_a_lane_overlaps(tmp_path):
    history = read_history(pipeline(200).write(tmp_path))
    timeline = lay_out(history, {call.call: 0 for call in history.calls})
    lanes = {group.label: group.lanes for group in timeline.work}
    assert lanes == {f"GPU {n} (NVIDIA L4)": 1 for n in range(3)} | {"CPU": 11}
    for group in timeline.work:
        free_at = {}
        for bar in group.bars:
            assert bar.began >= free_at.get(bar.lane, 0) - 0.002
            free_at[bar.lane] = bar.began + bar.seconds
    assert max(count for _, count in timeline.queue["waiting for cores or memory"]) == 99 - 11


def test_the_csv_has_the_analyzers_figures_and_leaves_the_unknown_empty(tmp_path):
    run = MadeUp(began=1800000000)
    run.call("a", 0, 100, cores=2, gib=2)
    run.call("b", 50, 100, profiles=(GPU,), waited=10, cores=None, gib=None, load=None)
    run.hit("c", 3, 70, gpus=2)
    report = report_of(run, tmp_path)
    whole, a, c, b = csv_rows(report)
    assert (whole["type"], whole["cpusReserved"], whole["gpusReserved"]) == ("run", "8.0", "1.0")
    wanted = {
        "startTime": "2027-01-15T08:00:00.000Z",
        "runningSeconds": "100.0",
        "cpuUtilizationRatio": "0.5",
        "cpusAverage": "1.6",
        "memoryUtilizationRatio": "0.25",
        "recommendedCpus": "2",
        "recommendedMemoryGiB": "3.0",
    }
    assert {column: a[column] for column in wanted} == wanted
    assert b["cpusMaximum"] == b["memoryMaximumGiB"] == b["gpuLoadAveragePercent"] == ""
    assert (b["waitingSeconds"], c["state"], c["savedSeconds"]) == ("10.0", "cached", "70.0")
    assert report.totals.saved_gpu_seconds == 140


@pytest.mark.parametrize("name", ["=1+1", "+1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a",=1,"\n=2'])
def test_a_formula_stays_text_in_the_csv(tmp_path, name):
    run = MadeUp(f"-{name}")
    run.call(name)
    rows = csv_rows(report_of(run, tmp_path))
    assert len(rows) == 2
    assert name.strip()[:2] in rows[1]["name"]
    assert not [cell for row in rows for cell in row.values() if re.match(r"\s*[-=+@]", cell)]


def test_no_name_drives_the_terminal(lab):
    name = "a\x1b[2J\x9b\x7f\nb"
    run = MadeUp(name)
    run.call(name, profiles=(GPU,), cores=1)
    run.call(f"{name}2", code=1)
    run.add(1, events.Notice("warning", name))
    run.write(lab.state_dir(), "failed")
    for words in ("runs list", "runs show", "report", "report --csv", "report --since 9d"):
        said = lab.run("taskberth", *words.split()).stdout
        assert "2J" in said
        assert not re.search("[\x1b\x9b\x7f]|\nb", said), words


def test_a_killed_run_counts_until_it_was_last_heard_of(tmp_path):
    run = MadeUp()
    run.add(0, events.Reserved("job", "job", 1, "nvidia-l4", {"GPU-0": "GPU 0"}, 1, 1024, 0, False))
    run.add(3600, events.Measured("job", 1, Usage(peak_memory_bytes=5)))
    report = report_of(run, tmp_path, state=None)
    (attempt,) = report.history.calls[0].attempts
    assert (attempt.state, attempt.usage.peak_memory_bytes) == ("killed", 5)
    assert report.totals.gpu_seconds == pytest.approx(3600)


def test_any_damage_leaves_a_report_or_a_plain_error(tmp_path):
    run = pipeline(6)
    run.call("late", 5, profiles=(GPU, CPU), on=1, waited=9, code=137)
    run.add(700, events.CallFailed("late", "no"))
    path, chance = run.write(tmp_path), random.Random(1)
    whole = path.read_bytes().splitlines(keepends=True)
    damages = [
        lambda line: b"",
        lambda line: line * 2,
        lambda line: line[: len(line) // 2] + b"\xff\0",
        lambda line: chance.choice(whole),
        lambda line: re.sub(
            rb"(?<=:)[\d.]+",
            lambda n: chance.choice([n[0]] * 8 + [b"0", b"-1", b"1e308", b"9" * 400]),
            line,
        ),
    ]
    for _ in range(300):
        damaged = [chance.choice(damages)(n) if chance.random() < 0.2 else n for n in whole]
        path.write_bytes(b"".join(damaged))
        report = make_report(path, tmp_path, 0.25)
        assert report_csv(report)
        assert json_text(page._data(report))
    path.write_bytes(b"\0" * 100)
    with pytest.raises(UsageError, match="holds no run's record"):
        read_history(path)


def test_gpu_hours_count_what_lies_in_the_period_by_run_workflow_and_card(lab):
    hour, now = 3600, time.time()
    for name, began, hours, options in (
        ("align", 30 * hour, 2, {}),
        ("align", 25 * hour, 3, {"load": 50}),
        ("align", 9 * hour, 1, {"card": 1, "load": 20}),
        ("nested", 8.8 * hour, 0.5, {"card": 1}),
        ("fold", 5 * hour, 4, {"card": 1, "load": None, "gpu_share_mib": 23034 // 2}),
    ):
        run = MadeUp(name, now - began)
        run.call("gpu", seconds=hours * hour, profiles=(GPU,), **options)
        run.call("cpu", seconds=hours * hour)
        run.write(lab.state_dir())
    found = json.loads(lab.run("taskberth", "report", "--since", "1d", "--json").stdout)
    hours = {
        by: {s["id"]: round(s["hours"], 1) for s in found[by]} for by in ("workflows", "cards")
    }
    assert hours == {"workflows": {"align": 3, "fold": 2}, "cards": {"GPU-0": 2, "GPU-1": 3}}
    assert len(found["runs"]) == 3
    table = lab.run("taskberth", "report", "--since", "1d").stdout
    assert re.search(r"align +\S+ +40%\nfold +2.00 +\?", table)
    assert '"card","GPU-1"' in lab.run("taskberth", "report", "--since", "1d", "--csv").stdout


def test_gpu_hours_count_shares_side_by_side_and_a_name_that_is_not_utf_8(tmp_path):
    run = MadeUp()
    for name in "ab":
        run.call(name, seconds=3600, profiles=(GPU,), gpu_share_mib=23034 // 2)
    run.write(tmp_path)
    live = Record(tmp_path, "live")
    live.add(events.Reserved("\udce9", "t", 1, "nvidia-l4", {"GPU-1": "GPU 1"}, 1, 1, 0, False))
    time.sleep(0.01)
    found = gpu_hours(tmp_path, 9 * 86400)
    live.close()
    assert {card.id: round(card.hours, 1) for card in found.cards} == {"GPU-0": 1, "GPU-1": 0}
