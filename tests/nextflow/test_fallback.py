"""Profiles, cards and retries, with real Nextflow on a real Docker daemon."""

import pytest

from tests.nextflow.running import L4, L40S, said, with_both_parsers
from tests.rig.waiting import wait_until
from tests.wdl.running import events, hold


@with_both_parsers
def test_falls_back_from_gpu_to_gpu_to_cpu(nf, lab, gpus, docker):
    """Each task keeps what it got until all three have started."""
    docker.require_gpus()
    l4, l40s = gpus.install("L4", "L40S")
    nf.write(
        f"""
        process job {{
            omicsResourceFallbackOrder([{L40S}, {L4}, [cpus: '8.9', memory: 3500.MB]])
            containerOptions "-v $launchDir/arrived:/arrived"
            input: val n
            output: stdout
            script: '''
                touch /arrived/$AWS_HEALTHOMICS_RESOURCE_TYPE
                until [ $(ls /arrived | wc -l) = 3 ]; do sleep 0.1; done
                echo $AWS_HEALTHOMICS_RESOURCE_TYPE $NVIDIA_VISIBLE_DEVICES \\\\
                    $TASKBERTH_TASK_CPUS $TASKBERTH_TASK_MEMORY_MIB
            '''
        }}
        workflow {{ Channel.of(1..3) | job | view }}
        """,
        "docker.runOptions = '--gpus all'",
    )
    (lab.work / "arrived").mkdir()
    assert said(nf.run("--max-wait", "1s")) == [
        "cpu void 8 3072",
        f"nvidia-l4 {l4.uuid} 4 16384",
        f"nvidia-l40s {l40s.uuid} 4 32768",
    ]
    steps = {(each["profile"], each["next_profile"]) for each in events(lab, "advanced")}
    assert steps == {("nvidia-l40s", "nvidia-l4"), ("nvidia-l4", "cpu")}


@pytest.mark.thorough
def test_a_scatter_uses_both_cards_and_never_one_twice_at_once(nf, lab, gpus, docker):
    docker.require_gpus()
    cards = gpus.install("L4", "L4")
    nf.write(
        """
        process shard {
            accelerator 1, type: 'nvidia-l40s, nvidia-l4'
            omicsMaxCpu 8
            omicsMaxMemory 4.GB
            containerOptions "-v $launchDir/cards:/cards"
            input: val n
            output: stdout
            script: '''
                mkdir /cards/$NVIDIA_VISIBLE_DEVICES
                touch /cards/used-$NVIDIA_VISIBLE_DEVICES
                until [ $(ls /cards/used-* | wc -l) = 2 ]; do sleep 0.1; done
                sleep 0.2
                rmdir /cards/$NVIDIA_VISIBLE_DEVICES
                echo $NVIDIA_VISIBLE_DEVICES
            '''
        }
        workflow { Channel.of(1..8) | shard | view }
        """
    )
    (lab.work / "cards").mkdir()
    used = said(nf.run())
    assert len(used) == 8
    assert set(used) == {card.uuid for card in cards}


def test_retries(nf, lab, gpus, docker):
    docker.require_gpus()
    gpus.install("L4", "L40S")
    holder = hold(lab, "nvidia-l40s")
    nf.write(
        f"""
        process out_of_memory {{
            ext omicsResourceFallbackOrder: [
                [acceleratorType: 'nvidia-l4', acceleratorCount: 1, memory: '1 GB'], [cpus: 1]]
            output: stdout
            script: 'dd if=/dev/zero of=/dev/null bs=1200M count=1; echo fitted'
        }}
        process sized_by_attempt {{
            memory {{ 3.GB * task.attempt * task.attempt }}
            output: stdout
            script: "[ $task.attempt = 2 ]; echo second"
        }}
        process slow {{
            time {{ task.attempt == 1 ? '1s' : '1h' }}
            output: stdout
            script: "[ $task.attempt = 2 ] || sleep 600; echo in time"
        }}
        process keeps_its_profile {{
            omicsResourceFallbackOrder([{L40S}, [cpus: 2]])
            output: stdout
            script: "[ $task.attempt = 2 ]; echo kept"
        }}
        process runs_out {{
            omicsResourceFallbackOrder([{L40S}])
            errorStrategy {{ task.attempt == 1 ? 'retry' : 'ignore' }}
            script: 'true'
        }}
        workflow {{
            out_of_memory().mix(sized_by_attempt(), slow(), keeps_its_profile()).view()
            runs_out()
        }}
        """,
        "process.errorStrategy = 'retry'",
    )
    run = nf.run("--max-wait", "0.5s")
    assert holder.running
    assert said(run) == ["fitted", "in time", "kept", "second"]
    assert nf.attempts("out_of_memory") == [("nvidia-l4", 1024), ("nvidia-l4", 2048)]
    assert "out of memory at its limit of 1 GiB" in run.stderr
    assert nf.attempts("sized_by_attempt") == [("cpu", 3072), ("cpu", 12288)]
    assert "slow: was stopped at its time limit of 1s" in run.stderr
    assert nf.attempts("keeps_its_profile") == [("cpu", 1024)] * 2
    assert [each["call"] for each in events(lab, "advanced")] == ["keeps_its_profile"]
    ran_out = [each for each in events(lab, "callfailed") if each["call"] == "runs_out"]
    assert ["ALL_PROFILES_INSTANCE_RESERVATION_FAILED" in str(each) for each in ran_out] == [
        True
    ] * 2


@pytest.mark.thorough
def test_after_running_out_the_retry_starts_at_the_first_profile(nf, lab, gpus, docker):
    """It fails on the L4, loses that card to another run, and then finds the L40S free."""
    docker.require_gpus()
    gpus.install("L4", "L40S")
    holder = hold(lab, "nvidia-l40s")
    nf.write(
        f"""
        def pause(name) {{
            file("at-$name").text = ''
            (1..2400).any {{ sleep(50); file("after-$name").exists() }}
        }}
        process job {{
            omicsResourceFallbackOrder([{L40S}, {L4}])
            errorStrategy {{ pause(task.attempt); 'retry' }}
            maxRetries 2
            output: stdout
            script: 'echo $AWS_HEALTHOMICS_RESOURCE_TYPE | grep l40s'
        }}
        workflow {{ job | view }}
        """
    )
    run = nf.start("--max-wait", "1s")
    for attempt, step in enumerate((lambda: hold(lab, "nvidia-l4"), holder.close), 1):
        wait_until((lab.work / f"at-{attempt}").exists, timeout=100)
        step()
        lab.write(f"after-{attempt}", "")
    assert said(run.finish()) == ["nvidia-l40s"]
    assert [kind for kind, _ in nf.attempts("job")] == ["nvidia-l4", "nvidia-l40s"]
    assert len(events(lab, "callfailed")) == 1


@pytest.mark.thorough
def test_selectors_beat_the_body_which_beats_the_process_scope(nf, lab):
    def order(cpus):
        return f"[[cpus: {cpus}]]"

    bodies = {
        "by_scope": "",
        "by_body": f"omicsResourceFallbackOrder({order(2)})",
        "by_label": f"label 'big'; omicsResourceFallbackOrder({order(2)})",
        "by_name": f"label 'big'; omicsResourceFallbackOrder({order(2)})",
        "inherits": "cpus 5; memory '2.9 GB'; accelerator 1\n"
        f"omicsResourceFallbackOrder([{L4}, [memory: '6 GB']])",
    }
    processes = (f"process {name} {{\n{body}\nscript: 'true'\n}}" for name, body in bodies.items())
    calls = (f"{name}()" for name in bodies)
    nf.write(
        "\n".join([*processes, "workflow {", *calls, "}"]),
        f"""
        process {{
            omicsResourceFallbackOrder = {order(1)}
            withName: by_name {{ omicsResourceFallbackOrder = {order(4)} }}
            withLabel: big {{ omicsResourceFallbackOrder = {order(3)} }}
        }}
        """,
    )
    finished = nf.start_plain().finish()
    log = finished.stdout + finished.stderr  # the latter from 26.10
    sizes = {each["call"]: (each["cpus"], each["memory_mib"]) for each in events(lab, "reserved")}
    assert sizes == {
        "by_scope": (1, 1024),
        "by_body": (2, 1024),
        "by_label": (3, 1024),
        "by_name": (4, 1024),
        "inherits": (5, 6144),
    }
    assert "accelerator is ignored beside omicsResourceFallbackOrder" in log
    assert "Unknown directive" not in log
    assert "Unrecognized config option 'process.omics" not in log
