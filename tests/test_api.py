"""The Python API, in processes of their own so that they see the test's cards and ledger."""

import re
import signal
import textwrap

from tests.rig.user import REPOSITORY
from tests.runtimes.tasks import card_is_free

PRELUDE = """
import os, time
from taskberth import *
ANY, NOW = Request(gpus=["any"]), Request(gpus=["any"], wait="0s")
"""


def start(lab, code, **options):
    return lab.start("python", "-u", "-c", PRELUDE + textwrap.dedent(code), **options)


def printed(lab, code, **options):
    __tracebackhide__ = True
    return start(lab, code, **options).finish().stdout.split()


def test_a_reservation_is_held_until_its_block_ends(lab, gpus):
    [card] = gpus.install("L4")
    code = """
    with reserve(ANY) as held:
        print(held.resource_type, *held.gpu_uuids, held.env["CUDA_VISIBLE_DEVICES"])
        try:
            with reserve(NOW):
                print("twice")
        except NoProfileAvailable as error:
            print(error.code)
    with reserve(NOW):
        print("again")
    """
    refused = "ALL_PROFILES_INSTANCE_RESERVATION_FAILED"
    assert printed(lab, code) == ["nvidia-l4", card.uuid, card.uuid, refused, "again"]


def test_applying_a_reservations_variables_does_not_outlast_it(lab, gpus):
    gpus.install("L4")
    code = """
    with reserve(ANY) as held:
        os.environ.update(held.env)
    print("released")
    while not os.path.exists("taken"):
        time.sleep(0.02)
    with reserve(Request(gpus=["any"], wait="0s", or_cpu=True)) as held:
        print(held.resource_type)
    """
    process = start(lab, code)
    process.wait_for_stdout("released")
    lab.start("taskberth", "exec", "--gpu", "any", "sh", "-c", "touch taken; sleep 1000")
    assert process.finish().stdout == "released\ncpu\n"


def test_an_exception_releases(lab, gpus):
    gpus.install("L4")
    code = """
    try:
        with reserve(ANY):
            1 / 0
    except ZeroDivisionError:
        with reserve(NOW):
            print("free")
    """
    assert printed(lab, code) == ["free"]


def test_death_releases(lab, gpus):
    gpus.install("L4")
    holder = start(lab, "with reserve(ANY): print('held'); time.sleep(1000)")
    holder.wait_for_stdout("held")
    assert not card_is_free(lab)
    holder.send_signal(signal.SIGKILL)
    holder.finish(check=False)
    assert card_is_free(lab)


def test_threads_never_share_a_card(lab, gpus):
    gpus.install("L4", "L4")
    code = """
    from concurrent.futures import ThreadPoolExecutor
    USE = 'mkdir $CUDA_VISIBLE_DEVICES && sleep 0.02 && rmdir $CUDA_VISIBLE_DEVICES'
    def work(number):
        if number % 2:
            return run_command(Command(["sh", "-c", USE], ANY)).exit_code
        with reserve(ANY) as held:
            os.mkdir(held.gpu_uuids[0]); time.sleep(0.02); os.rmdir(held.gpu_uuids[0])
        return 0
    print(*ThreadPoolExecutor(6).map(work, range(12)))
    """
    assert printed(lab, code) == ["0"] * 12


def test_run_command_leaves_nothing_behind(lab, docker):
    """No descriptor, no thread, and no reader of this process's input."""
    code = f"""
    import gc, threading
    read, write = os.pipe(); os.dup2(read, 0)
    def run_both():
        for image in None, {docker.image!r}:
            print(run_command(Command(["sh", "-c", "exit 3"], image=image)).exit_code)
        gc.collect()
        return len(os.listdir("/proc/self/fd")), threading.active_count()
    print(run_both() == run_both())
    os.write(write, b"mine"); print(os.read(0, 4).decode())
    """
    assert printed(lab, code) == ["3", "3", "3", "3", "True", "mine"]
    assert lab.containers() == []


def test_keyboard_interrupt_stops_the_container(lab, docker):
    code = f"""
    try:
        run_command(Command(["sh", "-c", "echo up; sleep 1000"], image={docker.image!r}))
    except KeyboardInterrupt:
        print("interrupted")
    """
    process = start(lab, code)
    process.wait_for_stdout("up")
    process.send_signal(signal.SIGINT)
    assert process.finish().stdout == "up\ninterrupted\n"
    assert lab.containers() == []


def test_bad_requests_raise_our_error(lab):
    code = """
    for request in Request(gpus=["l4"]), Request(cpus=0), Request(memory="lots"):
        try:
            run_command(Command(["true"], request))
        except TaskberthError:
            print("refused")
    """
    assert printed(lab, code) == ["refused"] * 3


def test_the_manuals_examples_run(lab, gpus):
    gpus.install("L4")
    manual = (REPOSITORY / "docs/python-api.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert [lab.run("python", "-c", code).stdout for code in examples] == ["nvidia-l4\n"] * 2
