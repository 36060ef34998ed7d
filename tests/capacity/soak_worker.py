"""One process of the soak: `soak_worker.py NAME KIND SEED` takes leases until `stop` exists.

A `workflow` is one run with two tasks in flight. `commands` makes a new run for each lease.
"""

import itertools
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import taskberth
from taskberth.capacity import fallback
from taskberth.executor import Call, Task
from taskberth.run import Run
from taskberth.runs import events
from taskberth.runtimes.base import Launch

# Writes down its cards as it starts and as it ends. One that outlives its run goes on doing so.
TASK = """
use() { echo "uses $0 $CUDA_VISIBLE_DEVICES" >> log; }
use; sleep "$1"; use
left=500
while ! kill -0 $PPID 2>/dev/null && [ $((left -= 1)) -gt 0 ]; do sleep 0.01; use; done
"""

fallback._QUIET_SECONDS = 0  # so that even the shortest wait is told of
name, kind, seed = sys.argv[1:]
chance, numbers = random.Random(seed), itertools.count()
log = os.open("log", os.O_WRONLY | os.O_APPEND)


def listen(event):
    if verb := {events.Waiting: "waits", events.Reserved: "gets"}.get(type(event)):
        os.write(log, f"{verb} {name} {event.call}\n".encode())


def jobs():
    while not os.path.exists("stop"):
        [count] = chance.choices([1, 2, 4], weights=[16, 3, 1])
        [seconds] = chance.choices(["0.002", "0.05"], weights=[19, 1])
        argv = ["sh", "-c", TASK, f"{name}.{next(numbers)}", seconds]
        yield argv, taskberth.Request(gpus=[f"any:{count}"])


def take_turns(run):
    for argv, request in jobs():
        task = Task(name="soak", call=argv[3], profiles=request.profiles(run.machine), image=None)
        with Call(run, task) as call:
            call.reserve()
            assert call.launch(Launch(argv=argv, workdir=os.getcwd())).code == 0


if kind == "workflow":
    run = Run(name, taskberth.Settings.load(), listen)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(take_turns, [run, run]))
    run.close("succeeded")
else:
    for argv, request in jobs():
        command = taskberth.Command(argv, request)
        assert taskberth.run_command(command, listener=listen).exit_code == 0
