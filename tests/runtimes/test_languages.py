"""The other languages run on each runtime, and their own ways to name one are followed."""

from tests.cwl import running as cwl
from tests.nextflow.running import Pipelines, said
from tests.rig.images import TINY
from tests.runtimes.runtimes import on

# Each engine names itself in the environment or the file system.
WHERE = "if [ -d /.singularity.d ]; then echo apptainer; else echo $container; fi"


@on("rootless podman", "apptainer")
def test_cwltools_flags_choose_the_runtime(lab, runtime):
    lab.env["TASKBERTH_RUNTIME"] = "docker"
    flag = "--podman" if runtime.kind == "podman" else "--singularity"
    script = f'{WHERE}; cat "$1" staged; [ "$HOME" = "$PWD" ] && touch "$TMPDIR/new"'
    tool = cwl.tool(
        script,
        inputs={"data": {"type": "File", "inputBinding": {}}},
        requirements=cwl.listing({"entryname": "staged", "entry": "$(inputs.data)"}),
    )
    inputs = {"data": cwl.file(lab.write("data", "read "))}
    assert cwl.said(cwl.start(lab, tool, flag, inputs=inputs)) == f"{runtime.kind}\nread read"


@on("podman", "apptainer")
def test_cwl_names_an_image_in_other_ways_with_no_docker(lab, runtime):
    def naming(**ways):
        return cwl.start(lab, cwl.tool(WHERE, requirements={"DockerRequirement": ways}))

    assert cwl.said(naming(dockerPull=TINY, dockerImageId=TINY)) == runtime.kind
    if runtime.kind == "apptainer":
        run = naming(dockerFile=f"FROM {TINY}", dockerImageId=TINY)
        assert "cannot make an image from dockerFile" in cwl.failure(run, code=33)


PIPELINE = f"""
process look {{
    input: path data
    output: stdout
    script: '{WHERE}; echo $GIVEN; cat /extra/data ' + data
}}
workflow {{ look(file('data')) | view }}
"""


@on("podman", "apptainer as root")
def test_nextflow_with_the_engines_own_options(lab, runtime):
    lab.write("data", "read\n")
    nf = Pipelines(lab)
    if runtime.kind == "podman":
        options = f"--security-opt label=disable --userns=keep-id -v {lab.work}:/extra:ro"
        config = f"podman {{ enabled = true; runOptions = '{options} -e GIVEN=given' }}"
    else:  # as on a cluster with no network, where the images were fetched beforehand
        lab.write("fetched/note", "").with_name("quay.io-some-tool-1.img").symlink_to(
            lab.engine.sif(TINY)
        )
        options = f"--no-home -e -B {lab.work}:/extra:ro,{lab.work}/data --env GIVEN=given"
        config = f"""
        process.container = 'some/tool:1'
        singularity {{
            enabled = true; runOptions = '{options}'; cacheDir = 'fetched'; registry = 'quay.io'
        }}"""
    nf.write(PIPELINE, config)
    assert said(nf.run()) == sorted([runtime.kind, "given", "read", "read"])
