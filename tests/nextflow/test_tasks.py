"""What a task is given, and what Nextflow does with its results."""

import csv
import os

from tests.nextflow.running import said, with_both_parsers
from tests.rig.missing import require_root
from tests.runtimes.runtimes import on


@with_both_parsers
def test_directives_reach_the_task_and_reports_are_written(nf, lab, docker):
    entered = docker.import_image("lab/entered:1", 'ENTRYPOINT ["env", "ENTERED=yes"]')
    nf.write(
        f"""
        process surroundings {{
            container '{entered}'
            beforeScript 'export BEFORE=before'
            containerOptions '--shm-size 2g -e OPTION="an option"'
            secret 'TOKEN'
            input: env 'GIVEN'; stdin
            output: stdout
            script: '''
                echo $BEFORE $CONFIG $GIVEN $OPTION $LISTED $FLAG $TOKEN $ENTERED $(cat) $(tool)
                echo shm $(df -m /dev/shm | awk 'END {{ print $2 }}') $NVIDIA_VISIBLE_DEVICES
            '''
        }}
        process read_only {{
            errorStrategy 'retry'
            input: path 'in'; file 'from_a_value'
            output: stdout
            script: "echo >> from_a_value; echo more >> in || [ $task.attempt = 2 ]; echo refused"
        }}
        process copied {{
            stageInMode 'copy'
            publishDir 'results', mode: 'copy'
            input: path 'deep/in'
            output: path 'deep/in'
            script: 'echo more >> deep/in'
        }}
        process in_scratch {{
            scratch true
            publishDir 'results'
            input: path 'in'
            output: path 'out'
            script: 'cat in > out'
        }}
        process stored {{
            storeDir 'kept'
            output: path 'index'
            script: 'echo built > index'
        }}
        process makes_links {{
            input: path 'in'
            output: path 'folder'
            script: 'mkdir folder; ln -s "$PWD/in" folder/link'
        }}
        process follows_links {{
            input: path 'folder'
            output: stdout
            script: 'echo linked $(cat folder/link)'
        }}
        process on_the_host {{
            container null
            output: stdout
            script: "test -e '$launchDir/params.json'; echo host [\\$CUDA_VISIBLE_DEVICES]"
        }}
        workflow {{
            def text = file(params.text)
            surroundings(params.given, 'typed').mix(
                read_only(text, 'a value'), follows_links(makes_links(text)), on_the_host()).view()
            copied(text); in_scratch(text); stored()
        }}
        """,
        """
        env.CONFIG = 'config'
        env.CUDA_VISIBLE_DEVICES = '0'
        docker.envWhitelist = 'LISTED,UNSET'
        docker.runOptions = '-u $(id -u):$(id -g) --gpus all --ipc=host --ulimit memlock=-1'
        trace.fields = 'process,status,exit,rchar'
        """,
    )
    lab.write("bin/tool", "#!/bin/sh\necho tool\n")
    text = lab.write("data/it's $(a) text", "text\n")
    lab.write("params.json", '{"given": "given"}')
    secrets = lab.write("store.json", '[{"name": "TOKEN", "value": "hush"}]')
    secrets.chmod(0o600)
    run = nf.run(
        *("-i", "params.json", f"text={text}", "-e", "FLAG=flag", "--dir", "a folder"),
        "--nextflow=-with-trace trace.txt -with-report report.html",
        env={"LISTED": "listed", "NXF_SECRETS_FILE": secrets},
    )
    assert said(run) == [
        "before config given an option listed flag hush yes typed tool",
        "host []",
        "linked text",
        "refused",
        "shm 2048 void",
    ]
    assert "the Docker option --ulimit is ignored" in run.stderr
    assert 'writable_inputs = true under [tasks."read_only"]' in run.stderr
    assert text.read_text() == (lab.work / "results/out").read_text() == "text\n"
    assert (lab.work / "results/deep/in").read_text() == "text\nmore\n"
    assert (lab.work / "kept/index").read_text() == "built\n"
    assert (lab.work / "results/out").resolve().is_relative_to(lab.work / "a folder")
    with (lab.work / "trace.txt").open() as trace:
        rows = list(csv.DictReader(trace, delimiter="\t"))
    completed = [row for row in rows if (row["status"], row["exit"]) == ("COMPLETED", "0")]
    assert (len(rows), len(completed)) == (9, 8)
    assert all(row["rchar"] != "-" for row in completed)
    assert "follows_links" in (lab.work / "report.html").read_text()


def test_an_ordinary_user_with_other_plugins_owns_the_results(nf, lab):
    """From a first use, when the plugin is compiled."""
    require_root("run a command as another user")
    user = 4321
    nf.write(
        """
        process job {
            output: path 'out'; script: 'mkdir -p out/deep; id -u > out/deep/uid'
        }
        process stored {
            storeDir 'kept'; output: path 'x'; script: 'mkdir x; touch x/y'
        }
        workflow {
            job | view { it.resolve('deep/uid').text }
            stored()
            println nextflow.plugin.Plugins.manager.startedPlugins*.pluginId.sort()
        }
        """.replace("nextflow.plugin.Plugins", "Class.forName('nextflow.plugin.Plugins')"),
        "plugins { id 'their-own@1.0.0' }",
    )
    manifest = "Plugin-Id: their-own\nPlugin-Version: 1.0.0\nPlugin-Class: org.pf4j.Plugin\n"
    lab.write("plugins/their-own-1.0.0/classes/META-INF/MANIFEST.MF", manifest)
    env = {"NXF_HOME": None, "NXF_PLUGINS_DIR": lab.work / "plugins"}
    assert said(nf.run(user=user, env=env)) == ["0", "[taskberth, their-own]"]
    made = [*(lab.work / "work").rglob("*"), *(lab.work / "kept").rglob("*")]
    assert lab.work / "kept/x/y" in made
    assert {os.lstat(path).st_uid for path in made} == {user}
    assert len(list(lab.home(user).glob(".nextflow/taskberth/*"))) == 1


@on("podman")
def test_the_engine_that_the_config_enables_is_the_runtime(nf, lab, runtime):
    """Docker answers too, and would come first."""
    del lab.env["TASKBERTH_RUNTIME"]
    nf.write(
        """
        process look {
            output: stdout; script: 'echo ${container:-docker}'
        }
        workflow { look().view() }
        """,
        "podman.enabled = true",
    )
    assert said(nf.run()) == ["podman"]
