"""The habits of pipelines written for HealthOmics, met from a settings file alone."""

import json
import shutil
import textwrap
import tomllib

import pytest

from tests.nextflow.running import IMAGE, said, told, with_a_finished_parser
from tests.rig.nextflow import OTHER_RELEASE
from tests.wdl.running import events

ECR = "111122223333.dkr.ecr.us-east-1.amazonaws.com"
PIPELINE = """
    process fold {
        label 'folding'
        accelerator 4, type: 'nvidia-tesla-a10g'
        cpus 48
        memory '192 GB'
        publishDir "/mnt/workflow/pubdir/${task.process}/$id"
        input: tuple val(id), path(reads); path weights; path sample
        output: path 'out.txt'
        script: '''
            cat *.fq weights/model sample.fa > out.txt
            echo unpacked > weights/model
            echo $AWS_HEALTHOMICS_RESOURCE_TYPE $TASKBERTH_TASK_CPUS >> out.txt
        '''
    }
    process summary {
        publishDir path: { "$params.outdir/summary" }, saveAs: { 'all.txt' }
        input: path 'in'
        output: path 'out'
        script: "echo $params.note $params.depth > out; echo direct > /mnt/workflow/output/direct"
    }
    workflow {
        def rows = Channel.fromPath(params.sheet).splitCsv().map { [it[0], file(it[1])] }
        fold(rows, file(params.weights, checkIfExists: true), '/opt/sample.fa') | summary
        println params.run
    }
"""
CONFIG = """
    params {
        run = System.getenv('AWS_WORKFLOW_RUN_ID')
        weights = 's3://{{BUCKET}}/weights/'
        unread = 's3://{{BUCKET}}/absent.fa'
        outdir = '/mnt/workflow/pubdir'
        note = 'for {{BUCKET}}'
        ecr_registry = ''
    }
    docker.registry = params.ecr_registry
    trace { enabled = true; file = "$params.outdir/trace.txt" }
    process.container = 'quay/tools:1'
    process { withLabel: folding { container = '{{fold:latest}}' } }
"""
SETTINGS = f"""
    [placeholders]
    BUCKET = "refs"
    [inputs]
    "pipe.ecr_registry" = "{ECR}"
    depth = 1
    [images]
    "*fold:latest*" = "lab/folding:1"
    "*.amazonaws.com/quay/*" = "{IMAGE}"
    [uris]
    "s3://refs/" = "data"
    "omics://1234.storage/" = "data"
    [tasks."fo*"]
    fallback = [{{acceleratorType = "nvidia-l4", acceleratorCount = 1, cpu = 2}}, {{cpu = 1}}]
    writable_inputs = true
"""


@pytest.fixture
def bundle(lab):
    lab.write("pipe/main.nf", PIPELINE)
    lab.write("pipe/nextflow.config", CONFIG)
    template = {
        "sheet": {"description": "The samples."},
        "ecr_registry": {"description": "Where the images are."},
        "weights": {"description": "Has a default."},
    }
    lab.write("pipe/parameter-template.json", json.dumps(template))
    lab.write("data/weights/model", "model\n").chmod(0o444)
    lab.write("data/a.fq", "ACGT\n")
    lab.write("data/sheet.csv", "a,omics://1234.storage/a.fq\n")
    return shutil.make_archive(lab.work / "pipe", "zip", lab.work / "pipe")


@with_a_finished_parser
def test_a_bundle_runs_unedited(nf, lab, gpus, docker, bundle):
    docker.require_gpus()
    gpus.install("L4")
    docker.import_image("lab/folding:1", files={"/opt/sample.fa": "in the image\n"})
    lab.write("inputs.yml", "pipe.sheet: s3://{{BUCKET}}/sheet.csv\ndepth: 2\n")
    options = "-i", "inputs.yml", "--config", lab.write("lab.toml", SETTINGS), "--dir", "runs"
    run = lab.run("taskberth", "run", bundle, *options)
    [run_id] = said(run)
    assert events(lab, "started")[0]["run"] == run_id
    assert "data/absent.fa, but nothing is there" in run.stderr
    assert told(run, "not cached") == {"summary (1)"}
    assert (lab.work / "data/weights/model").read_text() == "model\n"
    shutil.rmtree(lab.work / "runs/work")
    folder = lab.work / "runs" / f"{run_id}_pipe"
    assert f"the published files are in {folder}/pubdir" in run.stderr
    assert "summary" in (folder / "pubdir/trace.txt").read_text()
    expected = {
        "pubdir/fold/a/out.txt": "ACGT\nmodel\nin the image\nnvidia-l4 2\n",
        "pubdir/summary/all.txt": "for refs 2\n",
        "output/direct": "direct\n",
    }
    assert {name: (folder / name).read_text() for name in expected} == expected


def test_a_workflows_outputs_outlive_the_work_folder(nf, lab):
    nf.write(
        f"""
        {"" if OTHER_RELEASE else "nextflow.preview.output = true"}
        process job {{
            output: path 'out'
            script: 'echo made > out'
        }}
        workflow {{
            main: job()
            publish: made = job.out
        }}
        output {{
            made {{
                path 'deep'
            }}
        }}
        """,
        "outputDir = '/mnt/workflow/pubdir'",
    )
    nf.run("--dir=run/.")
    shutil.rmtree(lab.work / "run/work")
    assert (lab.work / "run/pubdir/deep/out").read_text() == "made\n"


@pytest.mark.parametrize("command", ["check", "run"])
def test_every_gap_in_the_parameters_comes_at_once(nf, lab, bundle, command):
    lab.write("inputs.json", json.dumps({"reads": ["s3://in-{{region}}/*.fq", "omics://9/r"]}))
    result = lab.run("taskberth", command, "pipe", "-i", "inputs.json", check=False)
    assert result.returncode == 1
    report, _, settings = (result.stdout or result.stderr).partition("Settings to adapt:")
    assert "the input sheet is missing: The samples." in report
    assert "omics://9/r can be read only on AWS" in report
    suggested = tomllib.loads(textwrap.dedent(settings.strip("\n").split("\n\n")[0]))
    assert set(suggested["inputs"]) == {"pipe.sheet", "pipe.ecr_registry"}
    assert set(suggested["placeholders"]) == {"region", "BUCKET"}
    assert not events(lab, "started")


@with_a_finished_parser
def test_check_lists_images_and_downloads_and_leaves_nothing(nf, lab, bundle):
    lab.write("lab.toml", '[placeholders]\nBUCKET = "refs"')
    before = sorted(lab.work.iterdir())
    words = f"ecr_registry={ECR}", "sheet=s3://in/sheet.csv", "--config=lab.toml", "--json"
    report = json.loads(lab.run("taskberth", "check", bundle, *words, check=False).stdout)
    assert [(each["used"], each["state"]) for each in report["images"]] == [
        (f"{ECR}/quay/tools:1", "unresolved"),
        (ECR + "/{{fold:latest}}", "unresolved"),
    ]
    assert report["downloads"] == ["s3://in/sheet.csv", "s3://refs/absent.fa", "s3://refs/weights/"]
    assert sorted(lab.work.iterdir()) == before


@with_a_finished_parser
@pytest.mark.thorough
def test_only_what_is_read_or_staged_comes_from_s3(nf, lab, s3):
    names = "reads/a_1.fq", "reads/a_2.fq", "reads/unread.bam", "db/x", "db/deep/y", "b c.fa"
    bucket = s3.new_bucket({name: f"{name}\n" for name in (*names, "b c.fa.fai")})
    s3.put(bucket, "sheet.csv", f"s3://{bucket}/b c.fa\n")
    lab.env.update(s3.env, TASKBERTH_DOWNLOAD_DIR=lab.root / "downloads")
    nf.write(
        """
        process pair {
            input: tuple val(id), path(reads)
            output: stdout
            script: "echo $id \\$(cat $reads)"
        }
        process folder {
            scratch true
            input: path db
            output: stdout
            script: "echo \\$(cat $db/x $db/deep/y)"
        }
        process row {
            input: tuple val(named), path('fa'), path('fai')
            output: tuple val(named), stdout
            script: 'echo $(cat fa fai)'
        }
        workflow {
            def top = file(params.top)
            println "found ${top.resolve('absent').exists()} ${top.resolve('db').list().sort()}"
            Channel.fromPath("$params.top/sheet.csv").splitCsv()
                | map { file(it[0], checkIfExists: true) }
                | map { [it, it, it + '.fai'] }
                | row
                | map { named, text -> "${named.toUriString()} ${named.size()} $text" }
                | mix(pair(Channel.fromFilePairs("$params.top/reads/*_{1,2}.fq")))
                | mix(folder("$params.top/db/"))
                | view
        }
        """
    )
    expected = [
        "a reads/a_1.fq reads/a_2.fq",
        "db/x db/deep/y",
        "found false [deep, x]",
        f"s3://{bucket}/b c.fa 7 b c.fa b c.fa.fai",
    ]
    assert said(nf.run(f"top=s3://{bucket}")) == expected
    assert not list(lab.root.glob("downloads/**/unread.bam"))

    s3.put(bucket, "db/deep/y", "db/deep/Y\n")
    expected[1] = "db/x db/deep/Y"
    resumed = nf.run(f"top=s3://{bucket}", "--nextflow=-resume")
    assert said(resumed) == expected
    assert told(resumed, "runs on") == {"folder"}


@pytest.mark.parametrize(
    ("directive", "name", "message"),
    [
        ("", "absent", "there is no object or folder s3://BUCKET/absent"),
        ("publishDir 's3://BUCKET/out'", "x", "does not write to s3://BUCKET/out. Map it"),
    ],
)
@pytest.mark.thorough
def test_what_s3_cannot_do_is_explained(nf, lab, s3, directive, name, message):
    bucket = s3.new_bucket({"x": "x"})
    nf.write(
        f"""
        process job {{
            {directive}
            input: path 'in'
            output: path 'out'
            script: 'cp in out'
        }}
        workflow {{ job('s3://BUCKET/{name}') }}
        """.replace("BUCKET", bucket)
    )
    run = nf.run(check=False, env=s3.env)
    assert run.returncode == 1
    assert message.replace("BUCKET", bucket) in run.stderr
