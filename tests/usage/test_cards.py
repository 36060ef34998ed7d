from tests.rig import gpus as rig
from tests.wdl.running import events


def used(lab, card, meanwhile, *options):
    """What is recorded of the card, for a task that lives through a few samples of `meanwhile`."""
    script = "echo $$; until [ -e go ]; do sleep 0.1; done; sleep 2"
    task = lab.start("taskberth", "exec", "--gpu", "any", *options, "--", "sh", "-c", script)
    task.wait_for_stdout("\n")
    meanwhile(int(task.stdout))
    lab.write("go", "")
    assert task.finish().stderr == ""
    (finished,) = events(lab, "finished")
    return finished["usage"]["cards"][card.uuid]


def test_a_whole_cards_load_and_memory_are_the_tasks_but_a_desktops_memory_is_not(lab, gpus):
    (card,) = gpus.install("L4", used_mib=300, graphics_processes=[(1, 300)])
    usage = used(lab, card, lambda pid: gpus.update(card, used_mib=5300, utilization=80))
    assert 0 < usage.pop("mean_load_percent") <= 80
    assert usage == {"peak_load_percent": 80, "peak_memory_mib": 5000, "total_memory_mib": 23034}


def test_on_a_shared_card_only_the_tasks_own_processes_count(lab, gpus):
    (card,) = gpus.install("L4")

    def both_compute(pid):
        gpus.update(card, used_mib=9700, utilization=90, compute_processes=[(1, 9000), (pid, 700)])

    usage = used(lab, card, both_compute, "--gpu-memory", "2GiB")
    assert usage == {"peak_memory_mib": 700, "total_memory_mib": 23034}


def test_what_a_card_does_not_tell_stays_unknown(lab, gpus):
    (card,) = gpus.install("A100")
    (piece,) = gpus.partition(card, "3g.20gb")
    gpus.update(piece, supports_memory=False)
    assert used(lab, piece, lambda pid: None) == {}


def test_a_driver_that_breaks_does_not_disturb_the_task(lab, gpus):
    (card,) = gpus.install("L4")
    usage = used(lab, card, lambda pid: gpus.fail(rig.GPU_IS_LOST))
    assert usage["total_memory_mib"] == 23034
