"""Records of runs that would take hours, written from the product's own events."""

import heapq
import os
import random
import time

import msgspec

from taskberth.profiles.profile import Profile
from taskberth.runs import events
from taskberth.runs.usage import CardUsage, Usage
from taskberth.units import GIB

CPU = Profile(cpus=4, memory_mib=8192)
GPU = Profile(gpu_type="nvidia-l4", gpu_count=1, cpus=4, memory_mib=8192, wait_seconds=1200)


class MadeUp:
    """Times are seconds into the run."""

    def __init__(self, name="flow", began=None, max_wait=None):
        self.began = time.time() - 86400 if began is None else began
        self.id = time.strftime("%Y%m%d-%H%M%S-", time.gmtime(self.began)) + os.urandom(4).hex()
        self._events = [(0, events.Started(self.id, name, max_wait))]
        self._calls = set()

    def add(self, at, event):
        self._events.append((at, event))

    def call(
        self,
        name,
        ready=0,
        seconds=600,
        *,
        task=None,
        profiles=(CPU,),
        on=0,
        waited=0,
        card=0,
        cores=3.9,
        gib=6,
        load=90,
        gpu_mib=20000,
        code=0,
        **granted,
    ):
        """One attempt, on the profile at `on`. Returns its end."""
        task, profile, began = task or name.partition("-")[0], profiles[on], ready + waited
        if name not in self._calls:
            self._calls.add(name)
            self.add(ready, events.Ready(name, task, profiles))
        if on:
            moved = events.Advanced(name, profiles[0].label, profile.label, waited, "GPU 0 is held")
            self.add(began, moved)
        cards = {f"GPU-{card}": f"GPU {card} (NVIDIA L4)"} if profile.gpu_type else {}
        size = {"cpus": profile.cpus, "memory_mib": profile.memory_mib, **granted}
        kind = profile.gpu_type or "cpu"
        how = {"waited_seconds": waited, "fell_back": on > 0, "profile": on}
        self.add(began, events.Reserved(name, task, 1, kind, cards, **size, **how))
        self.add(began, events.Launched(name, 1, f"/runs/{name}/out", f"/runs/{name}/err"))
        on_card = CardUsage(
            mean_load_percent=load,
            peak_load_percent=load,
            peak_memory_mib=gpu_mib,
            total_memory_mib=23034,
        )
        usage = Usage(
            cpu_seconds=cores and cores * seconds * 0.8,
            peak_cpus=cores,
            peak_memory_bytes=gib and round(gib * GIB),
            cards=dict.fromkeys(cards, on_card),
        )
        outcome, tail = "OutOfMemory" if code == 137 else "Exited", (f"{name}: oh",) * bool(code)
        ending = outcome, f"exited with code {code}", seconds, code, usage, tail
        self.add(began + seconds, events.Finished(name, 1, *ending))
        return began + seconds

    def hit(self, name, at, seconds, gpus=0, profiles=(CPU,)):
        task = name.partition("-")[0]
        self._calls.add(name)
        self.add(at, events.Ready(name, task, profiles))
        self.add(at + 0.01, events.CacheHit(name, task, "0" * 64, "cpu", seconds, gpus))
        return at + 0.01

    def write(self, state_folder, state="succeeded"):
        timed = sorted(self._events, key=lambda each: each[0])
        if state:
            timed.append((timed[-1][0], events.Ended(state, timed[-1][0], len(self._calls))))
        lines = [{"version": 1, "time": self.began, "locked_on": os.uname().nodename}]
        lines += [{"time": self.began + at, **msgspec.to_builtins(event)} for at, event in timed]
        path = state_folder / "runs" / f"{self.id}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.Encoder().encode_lines(lines))
        return path


def pipeline(calls, began=None):
    """An index, then for each sample a CPU step and a GPU step that may fall back, then a merge."""
    run, chance = MadeUp("germline", began), random.Random(calls)
    samples, pace = (calls - 1) // 2, min(1, 300 / calls)
    slots = [0] * min(16, 1 + calls // 20)
    cards = [(0, card) for card in range(min(4, 1 + calls // 100))]

    def on_cores(name, ready, seconds, **options):
        waited = max(0, heapq.heappop(slots) - ready)
        end = run.call(name, ready, seconds * pace, waited=waited, **options)
        heapq.heappush(slots, end)
        return end

    def on_a_card(name, ready, seconds, **options):
        free, card = heapq.heappop(cards)
        used = {"card": card, "load": chance.randint(25, 45), "gpu_mib": 7000, **options}
        waited = max(0, free - ready)
        end = run.call(name, ready, seconds * pace, profiles=(GPU, CPU), waited=waited, **used)
        heapq.heappush(cards, (end, card))
        return end

    indexed = run.hit("index", 2, 1500) if calls % 2 == 0 else 2
    aligned = [
        on_cores(f"align-{n}", indexed, chance.uniform(200, 500), cores=1.7, gib=2.5)
        for n in range(samples)
    ]
    ends = []
    for n, ready in sorted(enumerate(aligned), key=lambda each: each[1]):
        name, seconds = f"call_variants-{n}", chance.uniform(90, 150)
        if n % 80 == 17:
            ready = on_a_card(name, ready, 40, code=1)
        if cards[0][0] - ready > 900 and n % 80 != 17:
            ends.append(on_cores(name, ready, 4 * seconds, profiles=(GPU, CPU), on=1))
        else:
            ends.append(on_a_card(name, ready, seconds))
    on_cores("merge", max(ends) + 1, 120)
    return run
