"""The next task's container starts early, and must do nothing until it has the card."""

import signal

import pytest

from tests.rig.waiting import wait_until
from tests.runtimes.runtimes import on
from tests.runtimes.tasks import ONE_GPU, PAUSE, let_go, outputs, paused, start, task
from tests.wdl.running import events, hold

SCATTER = "scatter (i in [1, 2]) { call t { input: i } } output { Array[String] all = t.out }"


class Pair:
    """Two tasks for one card, once the first runs and the second's container is held."""

    def __init__(self, lab, runtime):
        self._lab = lab
        (self.card,) = runtime.install_cards("L4")
        command = f"cat; env | grep -o 'GPU-.*'; {PAUSE}"
        source = task(command, ONE_GPU, inputs="Int i") + f"workflow w {{ {SCATTER} }}"
        self.run = start(lab, source)
        (self.first,) = paused(lab, self.run)
        # These files are written just before a task's container is made.
        wait_until(lambda: len(list(lab.work.glob("runs/2*/call-*/.etc-hosts"))) == 2)

    def held(self):
        """The container, on Docker. Only its name has a third part."""
        containers = map(self._lab.docker.client.containers.get, self._lab.containers())
        return next(
            (c for c in containers if c.name.count(".") == 2 and c.status == "running"), None
        )

    def started(self):
        return len(list(self._lab.work.glob("runs/2*/*/work/paused")))

    def finish(self):
        let_go(*paused(self._lab, self.run, count=2))
        assert outputs(self.run)["all"] == [self.card.uuid] * 2
        assert [each["outcome"] for each in events(self._lab, "finished")].count("Interrupted") == 0


@on("docker", "rootless podman")
def test_it_runs_its_command_when_its_turn_comes(lab, runtime):
    pair = Pair(lab, runtime)
    held = wait_until(pair.held) if runtime.name == "docker" else None
    assert pair.started() == 1
    let_go(pair.first)
    if held:
        paused(lab, pair.run, count=2)
        assert pair.held().id == held.id
    pair.finish()
    assert runtime.name != "docker" or runtime.containers() == []


@on("docker")
def test_it_goes_if_another_run_gets_the_card(lab, runtime):
    pair = Pair(lab, runtime)
    held = wait_until(pair.held)
    other = lab.start("taskberth", "exec", "--gpu", "any", "--", "sh", "-c", "echo up; sleep 600")
    other.wait_for_stderr("waits for")
    let_go(pair.first)
    other.wait_for_stdout("up")
    wait_until(lambda: held.id not in lab.containers())
    assert pair.started() == 1
    other.send_signal(signal.SIGTERM)
    pair.finish()


@on("docker")
def test_a_task_whose_held_container_is_removed_starts_afresh(lab, runtime):
    pair = Pair(lab, runtime)
    wait_until(pair.held).remove(force=True)
    let_go(pair.first)
    pair.finish()


@on("docker")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_never_runs_if_the_run_ends_first(lab, runtime, number):
    pair = Pair(lab, runtime)
    wait_until(pair.held)
    pair.run.send_signal(number)
    pair.run.finish(check=False)
    hold(lab, "any")
    assert (pair.started(), lab.containers()) == (1, [])
