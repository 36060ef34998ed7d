"""`taskberth run` and `taskberth check` on CWL."""

import json
import sys

import pytest

from taskberth_cwl.schemas import SCHEMA_FILE
from tests.cwl.running import (
    L4,
    L40S,
    cuda,
    failure,
    fallback,
    said,
    save,
    step,
    tool,
    workflow,
)

ECHO = tool(
    'echo "$@" $EXTRA; cat',
    "$(inputs.word)",
    "$(inputs.numbers)",
    image=None,
    stdin="$(inputs.data.path)",
    inputs={"word": "string", "numbers": "int[]", "data": "File"},
)


def test_run_takes_a_file_of_inputs_and_assignments_over_it(lab):
    save(lab, ECHO)
    lab.write("given/a b.txt", "data")
    inputs = "\ufeffword: old\r\ndata: {class: File, path: a b.txt}\r\n"
    (lab.work / "given/inputs.yml").write_bytes(inputs.encode())
    words = "word=007", "numbers=1", "numbers=2", "--env", "EXTRA=x", "--dir", "runs"
    command = "taskberth", "run", "job.cwl", "-i", "given/inputs.yml", *words
    assert "--relax-path-checks" in failure(lab.start(*command))
    assert said(lab.start(*command, "--relax-path-checks")) == "007 1 2 x\ndata"
    (folder,) = (lab.work / "runs").iterdir()
    assert [str(path.relative_to(folder)) for path in folder.rglob("*")] == ["out", "out/said.txt"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["wrod=a"], "did you mean word"),
        (["data=absent"], "there is no file absent"),
        (["word=a", "numbers=1"], "the input data is missing"),
        (["-i", "job.cwl.broken"], "job.cwl.broken"),
    ],
    ids=["name", "file", "missing", "syntax"],
)
def test_run_names_a_bad_input_and_leaves_no_folder(lab, words, message):
    save(lab, ECHO)
    lab.write("job.cwl.broken", "{word: [")
    run = lab.start("taskberth", "run", "job.cwl", *words)
    assert run.finish(check=False).returncode
    assert message in failure(run, run.finish(check=False).returncode)
    assert not [path for path in lab.work.iterdir() if path.is_dir()]


def check(lab, *flags):
    result = lab.run("taskberth", "check", "--json", "job.cwl", *flags, check=False)
    return result.returncode, json.loads(result.stdout)


def test_check_says_where_each_call_lands(lab, gpus):
    gpus.install("L4")
    computed = {"ResourceRequirement": {"coresMin": "$(inputs.n)"}}
    inner = workflow({"align": step(tool("true", hints=fallback(L40S, L4, {"cpu": 2})))})
    save(lab, workflow({"sub": step(inner), "sized": step(tool("true", requirements=computed))}))
    code, report = check(lab)
    assert (code, report["findings"]) == (0, [])
    assert [(each["call"], each["profile"], each["usable"]) for each in report["landings"]] == [
        ("sub.align", "nvidia-l40s", False),
        ("sub.align", "nvidia-l4", True),
        ("sub.align", "cpu", True),
        ("sized", "?", None),
    ]
    code, report = check(lab, "--healthomics")
    assert (code, [each["rule"] for each in report["findings"]]) == (0, ["portability"])


BREACHES = {
    "cores_beside": ("1", fallback(L4) | {"ResourceRequirement": {"coresMin": 2}}),
    "cuda_beside": ("1", fallback(L4) | cuda()),
    "misnamed": ("hint", {"taskberth:Fallback": {"omicsResourceFallbackOrder": [L4]}}),
    "no_list": ("2", {"taskberth:ResourceFallback": {"omicsResourceFallbackOrder": L4}}),
    "no_profiles": ("3", fallback()),
    "empty_profile": ("5", fallback(L4, {})),
    "no_count": ("6", fallback({"acceleratorType": "nvidia-l4"})),
    "unknown_type": ("7", fallback(L4 | {"acceleratorType": "nvidia-l5"})),
    "short_wait": ("8", fallback(L4 | {"omicsResourceWaitTimeoutInMin": 5})),
    "repeated": ("9", fallback(L4, L4)),
    "unknown_field": ("10", fallback(L4 | {"cpus": 2})),
    "quoted_number": ("11", fallback({"cpu": "2"})),
    "bad_version": ("11", cuda(version="twelve")),
    "bad_shm": ("11", {"cwltool:ShmSize": {"shmSize": "big"}}),
    "bad_growth": ("11", {"arv:OutOfMemoryRetry": {"memoryRetryMultiplier": 1}}),
    "bad_5xx": ("11", {"ResourceRequirement": {"omicsRetryOn5xx": "no"}}),
    "max_below_min": ("11", {"ResourceRequirement": {"ramMin": 2000, "ramMax": 1000}}),
    "two_cpu_profiles": ("12", fallback({"cpu": 1}, {"cpu": 2})),
    "too_many": ("13", fallback(*(L4 | {"cpu": n} for n in range(1, 12)))),
    "cpu_first": ("cpu-last", fallback({"cpu": 1}, L4)),
}


def test_check_and_run_report_every_broken_rule_before_any_job_starts(lab, gpus):
    gpus.install("L4")
    steps = {name: step(tool("true", hints=hints)) for name, (_, hints) in BREACHES.items()}
    steps["fine"] = step(tool(f"touch {lab.work}/ran", image=None))
    lines = save(lab, workflow(steps)).read_text().splitlines()
    code, report = check(lab)
    assert code == 1
    found = {each["task"]: each for each in report["findings"]}
    assert {task: each["rule"] for task, each in found.items()} == {
        name: rule for name, (rule, _) in BREACHES.items()
    }
    assert '"cpus"' in lines[found["unknown_field"]["place"]["line"] - 1]
    log = failure(lab.start("taskberth-cwl", "job.cwl"))
    assert all(name in log for name in BREACHES)
    assert not (lab.work / "ran").exists()


def test_the_shipped_schema_validates_documents_in_cwltool(lab):
    validate = f"""
        import sys, cwltool.main, cwltool.process
        def extend():
            schema = open({str(SCHEMA_FILE)!r}).read()
            cwltool.process.use_custom_schema("v1.2", "https://taskberth.invalid/cwl", schema)
            cwltool.process.supportedProcessRequirements.append(
                "https://taskberth.invalid/cwl#ResourceFallback"
            )
        for name in sys.argv[1:]:
            print("exit", cwltool.main.main(["--validate", name], custom_schema_callback=extend))
    """
    save(lab, tool("true", requirements=fallback(L4, {"cpu": 2, "memory": "1 GiB"})), "good.cwl")
    save(lab, tool("true", requirements=fallback({"cpus": 2})), "bad.cwl")
    printed = lab.run(sys.executable, lab.write("validate.py", validate), "good.cwl", "bad.cwl")
    assert [line for line in printed.stdout.splitlines() if "exit" in line] == ["exit 0", "exit 1"]
