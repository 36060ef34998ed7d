"""Whatever happens to a task, its inputs or the stored bytes, a cached run equals an uncached."""

import os
import random
import shutil
from collections import Counter

import pytest

from tests.wdl.cache_rig import Runner

STEPS = 30
TEMPLATE = """
version 1.2
task make {
    input { File one  File two  Directory tree  Int k = <default>  String? note }
    String label = <label>
    command <<<
        mkdir out; <command> > out/made; echo ~{label} ~{k} ~{note} $MODE > small; <extra>
        (cd ~{tree}; ls -F; cat ./*) > out/listing 2>/dev/null
        true
    >>>
    output {
        Directory out = "out"  File? maybe = "maybe"  File picked = <picked>  Int n = <number>
    }
    runtime { cpu: <cpu> }
}
task use {
    input { Directory made  File picked }
    command <<< ls -F ~{made}/; cat ~{made}/* ~{picked}; basename ~{picked} | cut -c-3 >>>
    output { File all = stdout() }
}
workflow w {
    input { File one  File two  Directory tree }
    call make { one, two, tree<argument> }
    call use { made = make.out, picked = make.picked }
    output {
        Directory out = make.out  File? maybe = make.maybe  Int n = make.n  File all = use.all
    }
}
"""
# Few choices each, so that a walk comes back to states that are stored.
CHOICES = {
    "default": ["1", "2"],
    "label": ['"x"', "basename(one)", 'read_string("beside.txt")'],
    "command": ["cat ~{one} ~{two}", "cat ~{two} ~{one}", "echo $TASKBERTH_TASK_CPUS"],
    "extra": ["true", "touch maybe", "chmod +x out/made", "ln -s made out/link"],
    "picked": ['"small"', "one", "two", "write_lines([label])"],
    "number": ["k", "k + 1", "floor(size(one))"],
    "cpu": ["1", "2"],
    "argument": ["", ", k = 1", ", k = 2", ', note = "n"'],
}


class World:
    def __init__(self, lab, seed):
        self.lab, self.runner, self.random = lab, Runner(lab), random.Random(seed)
        self.chosen = {hole: self.random.choice(options) for hole, options in CHOICES.items()}
        self.paths = {"one": lab.write("a/x", "1"), "two": lab.write("b/x", "2")}
        self.tree, self.beside = lab.write("tree/p", "3").parent, lab.write("beside.txt", "4")
        self.mode, self.last = "fast", None

    def run(self, **env):
        source = TEMPLATE
        for hole, text in self.chosen.items():
            source = source.replace(f"<{hole}>", text)
        inputs = {name: str(path) for name, path in {**self.paths, "tree": self.tree}.items()}
        cfg = {"task_runtime": {"env": '{"MODE": null}'}}
        return self.runner(source, inputs, env={"MODE": self.mode, **env}, cfg=cfg)

    def edit_task(self):
        hole = self.random.choice(list(CHOICES))
        self.chosen[hole] = self.random.choice(CHOICES[hole])

    def edit_input_but_not_its_time(self):
        path = self.random.choice([*self.paths.values(), self.beside, self.tree / "p"])
        before = path.stat()
        path.write_text(self.random.choice(["1", "2", "33"]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def move_input(self):
        name, target = (
            self.random.choice(["one", "two"]),
            self.random.choice(["a/x", "a/y", "b/x", "b/y"]),
        )
        if not (self.lab.work / target).exists():
            self.paths[name] = self.paths[name].rename(self.lab.work / target)

    def swap_inputs(self):
        self.paths = {"one": self.paths["two"], "two": self.paths["one"]}

    def edit_tree(self):
        if (extra := self.tree / "q").exists():
            extra.unlink()
        else:
            extra.touch(self.random.choice([0o644, 0o755]))

    def change_variable(self):
        self.mode = self.random.choice(["fast", "slow"])

    def spoil_last_run(self):
        if self.last and self.last.exists():
            for path in self.last.glob("call-make/work/out/*"):
                path.write_text("spoilt")
            shutil.rmtree(self.last)

    def damage_cache(self):
        stored = [p for p in sorted(self.runner.cache.rglob("*")) if p.is_file()]
        for path in self.random.sample(stored, (len(stored) + 2) // 3):
            data = bytearray(path.read_bytes() or b"?")
            at = self.random.randrange(len(data))
            flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
            another = self.random.choice([p for p in stored if p.exists()]).read_bytes()
            path.write_bytes(self.random.choice([flipped, data[:at], data + b" ", another]))
            if self.random.random() < 0.2:
                path.unlink()

    def mutate(self):
        mutation = self.random.choice(
            [self.edit_task, self.edit_input_but_not_its_time, self.damage_cache] * 2
            + [
                self.move_input,
                self.swap_inputs,
                self.edit_tree,
                self.change_variable,
                self.spoil_last_run,
            ]
        )
        mutation()
        return mutation.__name__


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[pytest.mark.thorough] if seed in (2, 3) else [])
        for seed in range(int(os.environ.get("TASKBERTH_TEST_CACHE_SEEDS", 4)))
    ],
)
def test_a_cached_run_equals_an_uncached_one(lab, seed):
    world, history, outcomes = World(lab, seed), [], Counter()
    for _ in range(STEPS):
        cached = world.run(TASKBERTH_CACHE_HARDLINKS=str(seed % 2))
        assert cached.outputs == world.run(TASKBERTH_NO_CACHE="1").outputs, history
        outcomes.update(cached.outcomes.values())
        world.last = cached.folder
        history.append(world.mutate())
    assert outcomes.keys() == {"hit", "miss"}
