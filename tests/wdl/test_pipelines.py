"""The habits of pipelines written for HealthOmics, met from a settings file alone."""

import json
import shutil
import textwrap
import tomllib
from pathlib import Path

import pytest

from tests.wdl.running import IMAGE, by_either_command, events, outputs, start, task

ECR = "111122223333.dkr.ecr.us-east-1.amazonaws.com"
GLOBALS = """
    version 1.0
    struct Places { String image  String script }
    workflow Globals {
      input { String registry  String region }
      output {
        Places places = {"image": registry + "/align:4", "script": "s3://refs-~{region}/watch.sh"}
      }
    }
"""
PIPELINE = """
    version 1.0
    import "lib/globals.wdl"
    workflow pipe {
      input { File reads  File? known  String ecr_registry  String aws_region }
      call globals.Globals { input: registry = ecr_registry, region = aws_region }
      call align { input:
        reads = reads, known = known, image = Globals.places.image, watch = Globals.places.script }
      output { Array[String] said = align.said }
    }
    task align {
      input { File reads  File? known  File watch  String image }
      command <<<
        bash ~{watch} &
        mv ~{reads} ./moved; cat moved
        echo ~{if defined(known) then basename(known) else "none"} $AWS_HEALTHOMICS_RESOURCE_TYPE
        echo $NVIDIA_VISIBLE_DEVICES $TASKBERTH_TASK_CPUS $TASKBERTH_TASK_MEMORY_MIB
        exit 134
      >>>
      runtime {
        docker: image
        acceleratorType: "nvidia-tesla-t4"  gpuType: "nvidia-tesla-p100"  gpuCount: 4
        cpu: "48"  memory: "192  GB"  preemptible: "1"  continueOnReturnCode: [0, 134]
        disks: "local-disk 500 HDD"  noAddress: true  cpuPlatform: ""  zones: ""
      }
      output { Array[String] said = read_lines(stdout()) }
    }
"""
SETTINGS = f"""
    [placeholders]
    region = "eu"
    [inputs]
    "pipe.ecr_registry" = "{ECR}"
    ecr_registry = "for other workflows"
    aws_region = "{{{{region}}}}"
    some_other_pipelines = 1
    [images]
    "*.amazonaws.com/align:*" = "{IMAGE}"
    [uris]
    "s3://refs-eu/" = "data"
    "omics://1234.storage/" = "data"
    [tasks."al*"]
    gpus = 1
    writable_inputs = true
    [tasks."*"]
    gpus = 3
    cpus = 1
    memory = "2GiB"
"""


@pytest.fixture
def bundle(lab):
    lab.write("src/lib/globals.wdl", GLOBALS)
    lab.write("src/pipeline.wdl", PIPELINE)
    lab.write("src/other.wdl", "")
    lab.write("src/cli-input.yaml", "engine: WDL\nmain: pipeline.wdl\n")
    template = {"aws_region": {"description": "Where it runs."}, "launcher": {"description": ""}}
    lab.write("src/parameter-template.json", json.dumps(template))
    lab.write("data/watch.sh", "sleep 600")
    lab.write("data/reads.fq", "ACGT\n")
    return shutil.make_archive(lab.work / "pipe", "zip", lab.work / "src")


def test_a_bundle_runs_unedited(lab, gpus, docker, bundle):
    docker.require_gpus()
    (card,) = gpus.install("H100")
    lab.write("inputs.yml", "pipe.reads: omics://1234.storage/reads.fq\nlauncher: adds this\n")
    run = start(lab, bundle, "-i", "inputs.yml", "--config", lab.write("lab.toml", SETTINGS))
    assert outputs(run)["said"] == ["ACGT", "none nvidia-tesla-t4", f"{card.uuid} 1 2048"]
    assert (lab.work / "data/reads.fq").read_text() == "ACGT\n"
    (warning,) = [line for line in run.finish().stderr.splitlines() if "warning" in line]
    assert "Optional types are checked loosely" in warning


@pytest.mark.parametrize("command", ["check", "run"])
def test_every_gap_comes_at_once_with_settings_that_are_toml(lab, gpus, docker, bundle, command):
    gpus.install("H100", "H100")
    given = {"reads": "s3://in-{{region}}/r.fq", "known": "gone.vcf", "aws_regoin": "x"}
    lab.write("inputs.json", json.dumps(given))
    result = lab.run(
        "taskberth", command, "src", "-i", "inputs.json", f"ecr_registry={ECR}", check=False
    )
    said, _, settings = (result.stdout or result.stderr).partition("Settings to adapt:")
    assert result.returncode == {"check": 1, "run": 2}[command]
    assert "no input aws_regoin (did you mean aws_region?)" in said
    assert "the input aws_region is missing: Where it runs." in said
    assert "File not found: gone.vcf" in said
    assert "has a placeholder" in said
    suggested = tomllib.loads(textwrap.dedent(settings.strip("\n").split("\n\n")[0]))
    assert suggested["tasks"] == {"align": {"gpus": 2}}
    assert list(suggested["placeholders"]) == ["region"]
    assert not events(lab, "started")


def test_check_lists_images_and_uris_and_healthomics_ignores_the_machine(lab, docker, bundle):
    arguments = ["check", bundle, f"ecr_registry={ECR}", "aws_region=us", "reads=omics://1/r"]
    report = json.loads(lab.run("taskberth", *arguments, "--json", check=False).stdout)
    assert [image["state"] for image in report["images"]] == ["unresolved"]
    assert report["downloads"] == ["s3://refs-us/watch.sh"]
    lines = [line for finding in report["findings"] for line in finding["settings_lines"]]
    assert {f'"{ECR}/align:4" = "an/image:here"', '"omics://1/" = "/a/local/folder"'} <= set(lines)
    assert "1 call, 0 errors" in lab.run("taskberth", *arguments, "--healthomics").stdout
    config = ["--config", lab.write("lab.toml", SETTINGS)]
    assert f"here   {IMAGE}" in lab.run("taskberth", *arguments, *config, check=False).stdout
    assert not list(lab.work.glob("pipe-*"))


def test_a_parameter_template_is_not_inputs(lab, bundle):
    result = start(lab, "src", "-i", "src/parameter-template.json").finish(check=False)
    assert "is a parameter template" in result.stderr


@by_either_command
def test_the_settings_give_a_task_a_fallback_order(lab, gpus, program):
    gpus.install("L4")
    lab.write("job.wdl", task("echo $AWS_HEALTHOMICS_RESOURCE_TYPE $TASKBERTH_TASK_CPUS", "cpu: 9"))
    order = '[{acceleratorType = "any", acceleratorCount = %d, cpu = 2}, {cpu = 1}]'
    lab.env.update(TASKBERTH_RUNTIME="host", TASKBERTH_MAX_CPUS="16")
    for count, shrink, got in ((1, "no", "nvidia-l4 2"), (2, "no", "cpu 1"), (2, "yes", "nvidia")):
        config = lab.write("t.toml", f"[tasks.job]\nfallback = {order % count}")
        env = {"TASKBERTH_CONFIG": config, "TASKBERTH_SHRINK_GPUS": shrink}
        assert outputs(start(lab, "job.wdl", program=program, env=env))["said"][0].startswith(got)


@pytest.mark.parametrize(("codes", "passes"), [("true", True), ("false", False), ("3", True)])
def test_continue_on_return_code(lab, codes, passes):
    lab.write("job.wdl", task("exit 3", f"continueOnReturnCode: {codes}"))
    result = start(lab, "job.wdl", "--runtime", "host").finish(check=False)
    assert result.returncode == (0 if passes else 3)


def test_tmp_is_on_disk_and_a_task_that_reads_its_runs_id_is_not_cached(lab, docker):
    command = """
        stat -f -c %T /tmp
        echo $AWS_WORKFLOW_RUN_ID; env | grep -c ^AWS_WORKFLOW_
    """
    lab.write("job.wdl", task(command))
    kind, run, variables = outputs(start(lab, "job.wdl", "--cache-behavior", "always"))["said"]
    assert (kind != "tmpfs", run, variables) == (True, events(lab, "started")[0]["run"], "6")
    assert "AWS_WORKFLOW_" in events(lab, "notcached")[0]["reason"]


def test_a_list_of_types_is_searched_at_once_and_gets_its_minimums(lab, gpus):
    gpus.install("T4", "L40S")
    search = """acceleratorType: "nvidia-l4-a10g, nvidia-l40s"  acceleratorCount: 1
        cpu: 1  omicsMaxCpu: 8  memory: "2 GiB"  omicsMaxMemory: "8 GiB" """
    command = "echo $AWS_HEALTHOMICS_RESOURCE_TYPE $TASKBERTH_TASK_CPUS $TASKBERTH_TASK_MEMORY_MIB"
    lab.write("job.wdl", task(command, search))
    assert outputs(start(lab, "job.wdl", "--runtime", "host"))["said"] == ["nvidia-l40s 1 2048"]


def test_a_retry_may_not_outgrow_the_maximum(lab, gpus, docker):
    docker.require_gpus()
    gpus.install("L4")
    search = """acceleratorType: "nvidia-l4"  acceleratorCount: 1
        memory: "1 GiB"  omicsMaxMemory: "1500 MiB"  maxRetries: 2"""
    lab.write("job.wdl", task("dd if=/dev/zero of=/dev/null bs=1200M count=1", search))
    assert "INVALID_TASK_RESOURCE_VALUE" in start(lab, "job.wdl").finish(check=False).stderr
    assert len(events(lab, "reserved")) == 1


def test_a_run_warns_at_its_start_of_a_file_that_a_later_call_may_need(lab):
    source = """
        version 1.0
        workflow maybe { scatter (i in range(0)) { call read { input: ref = "s3://refs/gone" } } }
        task read { input { File ref } command <<< cat ~{ref} >>> }
    """
    config = lab.write("lab.toml", '[uris]\n"s3://refs/" = "data"')
    run = start(lab, lab.write("job.wdl", source), "--config", config, "--runtime", "host")
    assert "s3://refs/gone is mapped to" in run.finish().stderr


def test_check_warns_of_a_pattern_that_nearly_names_a_task(lab, bundle):
    config = lab.write("lab.toml", "[tasks.alignn]\n[tasks.'pipe.align']\n[tasks.other_pipelines]")
    said = lab.run("taskberth", "check", "src", "--config", config, check=False).stdout
    assert said.count("matches no task") == said.count("did you mean align?") == 2


def test_check_warns_of_a_misspelt_runtime_key(lab):
    lab.write("job.wdl", task("true", 'omicsResourceFallbackorder: [{"cpu": 2}]'))
    said = lab.run("taskberth", "check", "--healthomics", "job.wdl").stdout
    assert "is ignored (did you mean omicsResourceFallbackOrder?)" in said


@pytest.mark.parametrize("runtime", ["docker", "host"])
def test_a_writable_input_that_is_given_back_is_the_edited_copy(lab, docker, runtime):
    source = """
        version 1.0
        task job {
          input { File f }
          command <<< echo new >> ~{f} >>>
          output { File back = f  Array[String] said = read_lines(f) }
          runtime { docker: "lab/tiny:1" }
        }
    """
    words = lab.write("job.wdl", source), f"f={(original := lab.write('x', 'old '))}"
    flags = "--runtime", runtime, "--copy-input-files", "--cache-behavior", "always"
    for _ in range(2):
        result = outputs(start(lab, *words, *flags, "--environment", "job.wdl"))
        assert (Path(result["back"]).read_text(), result["said"]) == ("old new\n", ["old new"])
    assert (original.read_text(), len(events(lab, "cachehit"))) == ("old ", 1)
