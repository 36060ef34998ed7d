"""Tasks borrow network namespaces, and must not be able to tell."""

import signal

from tests.rig.waiting import wait_until
from tests.runtimes.runtimes import on
from tests.runtimes.tasks import (
    PAUSE,
    containers_of_run,
    in_turn,
    let_go,
    outputs,
    paused,
    start,
    task,
)

NAMESPACE = "readlink /proc/self/ns/net"


def then(command):
    return task(command, name="u", inputs="String after")


@on("docker", "podman")
def test_tasks_that_run_together_have_a_namespace_each(lab, runtime):
    lab.env["TASKBERTH_MAX_CPUS"] = "2"
    scatter = "scatter (i in [1, 2]) { call t { input: i } } output { Array[String] all = t.out }"
    source = task(f"{NAMESPACE}; {PAUSE}", inputs="Int i") + f"workflow w {{ {scatter} }}"
    run = start(lab, source)
    let_go(*paused(lab, run, count=2))
    assert len(set(outputs(run)["all"])) == 2


@on("docker", "podman", "rootless podman")
def test_nothing_reaches_the_next_task(lab, runtime):
    # The server closes first, which is what leaves its port in TIME_WAIT.
    first = f"""
    {NAMESPACE}
    echo 10.9.8.7 planted | tee -a /etc/hosts /etc/resolv.conf /etc/hostname >/dev/null
    httpd -p 8080 && wget -qO /dev/null http://127.0.0.1:8080/etc/passwd; true
    """
    second = f"""
    {NAMESPACE}
    grep planted /etc/hosts /etc/resolv.conf /etc/hostname
    netstat -tan | grep 8080
    grep -qE "eth0|tap0" /proc/net/dev && grep -q localhost /etc/hosts
    """
    found = outputs(start(lab, in_turn(task(first), then(second))))
    assert found["first"] == found["second"]
    wait_until(lambda: runtime.containers() == [])


def holder_of(docker, container):
    [holder] = [c["Id"] for c in containers_of_run(docker, container)() if c["Id"] != container]
    return holder


def test_a_holder_that_died_is_replaced(lab, docker):
    run = start(lab, in_turn(task(PAUSE), then("echo ran")))
    folders = paused(lab, run)
    docker.remove_containers([holder_of(docker, *lab.containers())])
    let_go(*folders)
    assert outputs(run)["second"] == "ran"


def test_a_task_that_fails_as_its_holder_died_is_retried(lab, docker):
    run = start(lab, in_turn(task(f"{PAUSE}; grep -q eth0 /proc/net/dev"), then("echo ran")))
    folders = paused(lab, run)
    docker.remove_containers([holder_of(docker, *lab.containers())])
    let_go(*folders)
    let_go(*paused(lab, run, count=2))
    assert outputs(run)["second"] == "ran"
    assert "interrupted: the container that held its network was stopped" in run.stderr


def test_a_retry_does_not_use_the_holder_of_a_removed_task(lab, docker):
    run = start(lab, in_turn(task(PAUSE), then("echo ran")))
    paused(lab, run)
    [container] = lab.containers()
    containers, holder = containers_of_run(docker, container), holder_of(docker, container)
    docker.remove_containers([container])
    folders = paused(lab, run, count=2)
    wait_until(lambda: holder not in [found["Id"] for found in containers()])
    let_go(*folders)
    assert outputs(run)["second"] == "ran"


def test_a_holder_goes_by_itself_when_its_run_is_killed(lab, docker):
    run = start(lab, in_turn(task(PAUSE), then("true")))
    paused(lab, run)
    containers = containers_of_run(docker, *lab.containers())
    assert len(containers()) == 2
    run.send_signal(signal.SIGKILL)
    wait_until(lambda: [found["Id"] for found in containers()] == lab.containers())
