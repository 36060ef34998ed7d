"""Each way to run a task, on a real Slurm."""

import json
from pathlib import Path

import pytest

from tests.cwl import running as cwl
from tests.cwl.running import L4, fallback, scattered, tool
from tests.nextflow.running import Pipelines, said, told
from tests.rig.slurm import NODES
from tests.wdl.running import IMAGE, events, outputs, start, task

# Each shard waits until as many have started as the cluster has L4s.
SPREAD = f"""version 1.1
task shard {{
  input {{ Int i  String meeting }}
  command <<<
    touch '~{{meeting}}/~{{i}}'
    until [ $(ls '~{{meeting}}' | wc -l) -ge 3 ]; do sleep 0.1; done
    echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES
  >>>
  runtime {{ docker: "{IMAGE}"  acceleratorType: "nvidia-l4"  acceleratorCount: 1 }}
  output {{ String place = read_string(stdout()) }}
}}
workflow spread {{
  input {{ String meeting }}
  scatter (i in range(6)) {{ call shard {{ input: i = i, meeting = meeting }} }}
  output {{ Array[String] places = shard.place }}
}}
"""


def test_a_wdl_scatter_spreads_over_the_nodes_and_is_then_all_hits(lab, slurm):
    (meeting := lab.work / "meeting").mkdir()
    flags = "--runtime=host", "--environment", lab.write("tools", "1"), "--cache-behavior=always"
    command = lab.write("spread.wdl", SPREAD), f"meeting={meeting}", *flags
    places = outputs(start(lab, *command))["places"]
    assert set(places) == {
        f"{node} {card.uuid}"
        for node in NODES
        for card in slurm.cluster.gpus[node].cards
        if card.name == "NVIDIA L4"
    }
    submitted = slurm.asked("sbatch")
    assert all("--gres=gpu:l4:1" in line for line in submitted)
    assert outputs(start(lab, *command))["places"] == places
    assert (len(events(lab, "cachehit")), slurm.asked("sbatch")) == (6, submitted)
    assert not lab.ledger_dir.exists()
    slurm.wait_until_clean()


def test_cwl(lab, docker, slurm):
    script = "echo $TASKBERTH_TASK_GPU_NAMES; echo told >&2"
    document = scattered(tool(script, hints=fallback(L4)), 2)
    namespaces = {"taskberth": "https://taskberth.invalid/cwl#"}
    lab.write("w.cwl", json.dumps(document | {"cwlVersion": "v1.2", "$namespaces": namespaces}))
    command = "taskberth-cwl", "--cachedir", lab.work / "cache", "w.cwl"
    first = lab.run(*command)
    files = json.loads(first.stdout)["said"]
    assert [Path(file["path"]).read_text() for file in files] == ["NVIDIA L4\n"] * 2
    assert first.stderr.splitlines().count("told") == 2
    assert "2 hits" in lab.run(*command).stderr
    assert lab.containers() == [*lab.work.glob(".taskberth*")] == []


def test_cwl_in_a_folder_that_the_user_names_and_the_nodes_lack(lab, slurm):
    run = cwl.start(lab, tool("true", image=None), f"--tmpdir-prefix={slurm.cluster.login_only}/")
    assert "is not on this node" in cwl.failure(run)


def test_wdl_in_a_folder_whose_name_needs_quotes(lab, slurm):
    file = lab.write("t.wdl", task("cat ~{write_lines(['found'])}"))
    assert outputs(start(lab, file, "--runtime=host", "--dir", "my runs")) == {"said": ["found"]}
    slurm.wait_until_clean()


def test_exec_stores_its_outputs_and_drops_the_login_nodes_runtime_folder(lab, slurm):
    flags = "--output", "made", "--environment", lab.write("tools", "1")
    (private := slurm.cluster.login_only / lab.root.name).mkdir()
    for _ in range(2):
        script = "echo ${XDG_RUNTIME_DIR-unset} | tee made"
        assert slurm.exec(script, *flags, env={"XDG_RUNTIME_DIR": private}).stdout == "unset\n"
        (lab.work / "made").unlink()
    assert len(slurm.asked("sbatch")) == 1


def test_nextflow(lab, docker, slurm):
    nf = Pipelines(lab)
    slurm.cluster.serve(lab)  # again, as Nextflow's PATH has replaced the lab's
    nf.write("""
        process look {
            accelerator 1, type: 'nvidia-l40s'
            output: stdout
            script: 'echo $NVIDIA_VISIBLE_DEVICES'
        }
        workflow { look() | view }
    """)
    run = nf.run()
    assert said(run) == [slurm.cluster.gpus["n2"].cards[1].uuid]
    assert told(run, "runs on nvidia-l40s") == {"look"}


def test_apptainer_gets_the_nodes_card(lab, engines, slurm):
    apptainer = engines("apptainer as root")
    # Outside its sandbox, as the jobs start there.
    env = apptainer.env | {"PATH": f"{apptainer.programs}:{lab.environment()['PATH']}"}
    flags = "--runtime=apptainer", "--gpu", "nvidia-l40s", "--image", IMAGE
    slurm.exec("test -d /.singularity.d && echo $CUDA_VISIBLE_DEVICES > made", *flags, env=env)
    card = slurm.cluster.gpus["n2"].cards[1]
    assert (lab.work / "made").read_text().strip() == card.uuid


def test_exec_passes_streams_and_the_exit_code(slurm):
    text = "".join(f"line {number}\n" for number in range(300_000))
    done = slurm.exec("cat; echo oh >&2; exit 7", input=text, check=False)
    assert (done.returncode, done.stdout == text, done.stderr) == (7, True, "oh\n")


def test_endless_streams_end_with_their_readers(lab, slurm):
    script = "yes | taskberth exec -- sh -c 'head -n 1; yes no' | head -n 2"
    assert lab.run("sh", "-c", script).stdout == "y\nno\n"
    slurm.wait_until_clean()


def test_a_missing_command_exits_as_in_a_shell(lab, slurm):
    done = lab.run("taskberth", "exec", "no-such-program", check=False)
    assert done.returncode == 127
    assert "cannot run no-such-program" in done.stderr


def test_usage_is_measured_on_the_node(lab, slurm):
    burn = "import time\nwhile time.process_time() < 1: pass"
    lab.run("taskberth", "exec", "python", "-c", burn)
    (finished,) = events(lab, "finished")
    assert finished["usage"]["cpu_seconds"] == pytest.approx(1, rel=0.2)
    assert "in Slurm job " in lab.run("taskberth", "runs", "show", "last", "python").stdout
