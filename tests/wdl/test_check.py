"""The rules as they meet real WDL: before a run, and as a task starts."""

import json

import pytest

from tests.wdl.running import by_either_command, events, outputs, start, task

GPU = '{"acceleratorType": "nvidia-l4", "acceleratorCount": 1}'


def check(lab, *arguments):
    result = lab.run("taskberth", "check", "--json", *arguments, check=False)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def rules_of(report, severity="error"):
    return [(f["task"], f["rule"]) for f in report["findings"] if f["severity"] == severity]


BROKEN = {
    "beside": ("1", f"cpu: 2 omicsResourceFallbackOrder: [{GPU}]"),
    "not_a_list": ("2", f"omicsResourceFallbackOrder: {GPU}"),
    "empty": ("3", "omicsResourceFallbackOrder: []"),
    "bare_key": ("4", "omicsResourceFallbackOrder: [{cpu: 2}]"),
    "object_": ("4", "omicsResourceFallbackOrder: [object {cpu: 2}]"),
    "empty_first": ("5", f"omicsResourceFallbackOrder: [{{}}, {GPU}]"),
    "no_count": ("6", 'omicsResourceFallbackOrder: [{"acceleratorType": "nvidia-l4"}]'),
    "instance": ("7", f"omicsResourceFallbackOrder: [{GPU.replace('nvidia-l4', 'omics.g6e')}]"),
    "extra": ("10", 'omicsResourceFallbackOrder: [{"cpu": 2, "maxRetries": 1}]'),
    "text_cpu": ("11", f'omicsResourceFallbackOrder: [{GPU}, {{"cpu": "32"}}]'),
    "two_cpu": ("12", 'omicsResourceFallbackOrder: [{"cpu": 2}, {"cpu": 1}]'),
    "eleven": ("13", f"omicsResourceFallbackOrder: [{', '.join([GPU] * 11)}]"),
    "cpu_first": ("cpu-last", f'omicsResourceFallbackOrder: [{{"cpu": 2, "memory": "1G"}}, {GPU}]'),
    "timeout": ("timeout", 'omicsTimeout: "soon"'),
}


def test_every_broken_rule_is_found_at_once_with_its_file_and_line(lab):
    tasks = [f"task {n} {{ command {{}} runtime {{ {text} }} }}" for n, (_, text) in BROKEN.items()]
    unreachable = "task unused { command {} runtime { omicsResourceFallbackOrder: [] } }"
    lab.write("lib/tasks.wdl", "\n".join(["version 1.1", *tasks, unreachable]))
    calls = " ".join(f"call tasks.{name}" for name in BROKEN)
    lab.write("lib/sub.wdl", f'version 1.1\nimport "tasks.wdl"\nworkflow inner {{ {calls} }}')
    lab.write("main.wdl", 'version 1.1\nimport "lib/sub.wdl"\nworkflow main { call sub.inner }')
    code, report = check(lab, "main.wdl")
    assert code == 1
    assert rules_of(report) == [(name, rule) for name, (rule, _) in BROKEN.items()]
    errors = [found for found in report["findings"] if found["severity"] == "error"]
    assert [found["place"] for found in errors] == [
        {"file": "lib/tasks.wdl", "line": line} for line in range(2, len(BROKEN) + 2)
    ]
    refusal = start(lab, "main.wdl").finish(check=False)
    assert refusal.returncode == 2
    assert "lib/tasks.wdl:5: [rule 4] task bare_key: the key cpu has no quotes" in refusal.stderr
    assert refusal.stderr.count("error: ") == len(BROKEN)


LATE = """
    version 1.1
    workflow late {
      input { String type = "nvidia-l4" }
      call first { input: text = type }
      call second { input: type = %s }
    }
    task first {
      input { String text }
      command <<< echo ~{text} >>>
      output { String said = read_string(stdout()) }
    }
    task second {
      input { String type }
      Int n = 2 - 1
      command <<< true >>>
      runtime {
        omicsResourceFallbackOrder: [{"acceleratorType": type, "acceleratorCount": n}, {"cpu": 1}]
      }
    }
"""
ON_HOST = {"TASKBERTH_RUNTIME": "host"}


@by_either_command
def test_a_bad_value_among_the_inputs_stops_the_run_before_any_task(lab, program):
    lab.write("late.wdl", LATE % "type")
    run = start(lab, "late.wdl", "type=nvidia-l5", program=program, env=ON_HOST)
    assert "did you mean nvidia-l4?" in run.finish(check=False).stderr
    assert not events(lab, "reserved")


def test_a_value_known_only_at_run_time_is_checked_then(lab):
    lab.write("late.wdl", LATE % "first.said")
    code, report = check(lab, "late.wdl", "type=nvidia-l5")
    assert (code, report["landings"][-1]["where"]) == (0, "known at run time")
    result = start(lab, "late.wdl", "type=nvidia-l5", env=ON_HOST).finish(check=False)
    assert "late.wdl:17: [rule 7] task second" in result.stderr
    assert [event["task"] for event in events(lab, "reserved")] == ["first"]


def test_says_where_each_profile_would_land(lab, gpus):
    gpus.install("T4", "H100")
    lab.env.update(TASKBERTH_MAX_CPUS="16", TASKBERTH_MAX_MEMORY="64GiB")
    order = """omicsResourceFallbackOrder: [
        {"acceleratorType": "nvidia-l40s", "acceleratorCount": 1,
         "omicsResourceWaitTimeoutInMin": 5},
        {"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 4},
        {"cpu": 32, "memory": "128 GiB"}]"""
    lab.write("job.wdl", task("true", order))
    code, report = check(lab, "job.wdl")
    assert code == 0
    assert rules_of(report, "warning") == [("job", "size"), ("job", "8")]
    l40s, t4, cpu = (landing["where"] for landing in report["landings"])
    assert l40s == "GPU 1 (NVIDIA H100 80GB HBM3) standing in; 4 cores, 32 GiB; waits 5m"
    assert t4.startswith("skipped")
    assert cpu == "12 cores, 32 GiB"
    assert l40s in lab.run("taskberth", "check", "job.wdl").stdout


def test_a_task_that_cannot_run_here_is_an_error_unless_it_may_not_be_called(lab):
    workflow = "workflow w { input { Boolean gpu } if (gpu) { call job } }"
    lab.write("w.wdl", task("true", "gpu: true") + workflow)
    assert check(lab, "w.wdl")[0] == 0
    assert check(lab, "w.wdl", "gpu=true")[0] == 1
    assert check(lab, "w.wdl", "gpu=true", "--healthomics")[0] == 0
    outputs(start(lab, "w.wdl", "gpu=false"))


def test_aws_size_caps_are_errors_only_for_healthomics(lab):
    lab.write("job.wdl", task("true", 'omicsResourceFallbackOrder: [{"cpu": 500}]'))
    assert check(lab, "job.wdl")[0] == 0
    assert rules_of(check(lab, "job.wdl", "--healthomics")[1]) == [("job", "aws-size")]
    refused = lab.run("taskberth", "check", "job.wdl", env={"TASKBERTH_SHRINK": "no"}, check=False)
    assert (refused.returncode, "shrink is off" in refused.stdout) == (1, True)


def test_notes_a_scatter_and_a_local_type(lab, gpus):
    gpus.install("H100")
    config = lab.write("t.toml", '[serves]\nnvidia-h100 = ["lab-big"]')
    order = f"omicsResourceFallbackOrder: [{GPU.replace('nvidia-l4', 'lab-big')}]"
    lab.write("w.wdl", task("true", order) + "workflow w { scatter (i in [1]) { call job } }")
    code, report = check(lab, "w.wdl", "--config", config)
    assert (code, report["landings"][0]["usable"]) == (0, True)
    assert ("job", "portability") in rules_of(report, "warning")
    assert rules_of(report, "note") == [("job", "scatter")]


@pytest.mark.parametrize(
    ("declarations", "order", "arguments"),
    [
        ("", f'[{GPU}, {{"cpu": 3}}]', []),  # miniwdl turns this 3 into "3"
        ("", '[{"cpu": 2.5}]', []),
        ("input { Int? none }", '[{"cpu": 3, "acceleratorCount": none}]', []),
        ("Boolean big = true", 'if big then [{"cpu": 3}] else [{"cpu": 1}]', []),
        ("input { Array[Size] sizes }", "sizes", ["-i", '{"sizes": [{"cpu": 3}]}']),
        ("input { Size size }", '[{"cpu": size.cpu}]', ['size={"cpu": 3}']),
        ("", "[{'cpu': 1}]", ["-i", '{"runtime.omicsResourceFallbackOrder": [{"cpu": 3}]}']),
    ],
)
def test_an_order_may_be_computed(lab, declarations, order, arguments):
    source = task("echo $TASKBERTH_TASK_CPUS", f"omicsResourceFallbackOrder: {order}")
    struct = "struct Size { Int cpu String? memory }"
    lab.write("job.wdl", source.replace("task job {", f"{struct}\ntask job {{ {declarations}"))
    lab.env.update(ON_HOST, TASKBERTH_MAX_CPUS="8")
    assert check(lab, "job.wdl", *arguments)[1]["landings"][-1]["where"] == "3 cores, 1 GiB"
    assert outputs(start(lab, "job.wdl", *arguments))["said"] == ["3"]
