"""Each shortcut gives what miniwdl's own code gives."""

import itertools
import json
import logging
import os
import random
from types import SimpleNamespace

import pytest
import WDL
from WDL import Env, StdLib, Type, Value, _util
from WDL.runtime._stdlib import TaskInputStdLib
from WDL.runtime._workflow_state import StateMachine
from WDL.runtime.config import Loader

from taskberth_wdl.miniwdl_private.readiness import WatchfulStateMachine
from taskberth_wdl.miniwdl_private.shortcuts import (
    LazyInputStdLib,
    add_permissions,
    real_path,
    really_within,
    write_values,
)


def make_tree(root):
    (root / "in/sub").mkdir(parents=True, mode=0o700)
    (root / "in-too").mkdir(mode=0o700)
    for name, mode in {"in/a": 0o400, "in/sub/b": 0o4755, "in-too/c": 0o600}.items():
        (root / name).touch()
        (root / name).chmod(mode)
    for name, target in {"in/out": "../in-too", "in/c": "../in-too/c", "in/gone": "x"}.items():
        (root / name).symlink_to(target)
    return sorted(root.rglob("*"))


@pytest.mark.parametrize("start", ["in", "in/a", "in/c"])
def test_permissions(tmp_path, start):
    modes = []
    for name, add in {"ours": add_permissions, "theirs": _util.chmod_R_plus}.items():
        paths = make_tree(tmp_path / name)
        add(str(tmp_path / name / start), file_bits=0o660, dir_bits=0o770)
        modes.append([os.lstat(path).st_mode for path in paths])
    assert modes[0] == modes[1]


def test_real_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in make_tree(tmp_path):
        for start in (str(path), os.path.relpath(path)):
            for end in ("", "/", "/new", "/new/er", "/..", "/new/../c"):
                assert real_path(start + end) == os.path.realpath(start + end)


@pytest.mark.parametrize("value", [[], {}, {"b": [1, 2], "a": []}, ['é"\n', "\ud800"], 1e22, None])
def test_values_are_written_alike(tmp_path, value):
    values = Env.Bindings().bind("z", Value.from_json(Type.Any(), value)).bind("a", Value.Int(1))
    write_values(values, str(tmp_path / "ours"), "task")
    _util.write_values_json(values, str(tmp_path / "theirs"), "task")
    assert json.loads((tmp_path / "ours").read_text()) == json.loads(
        (tmp_path / "theirs").read_text()
    )
    if "ud800" not in (theirs := (tmp_path / "theirs").read_text()):
        assert (tmp_path / "ours").read_text() == theirs


def test_within(tmp_path):
    paths = [*map(str, make_tree(tmp_path)), "/", f"{tmp_path}/in/", f"{tmp_path}/in/out/../in"]
    for pair in itertools.product(paths, repeat=2):
        assert really_within(*pair) == _util.path_really_within(*pair), pair


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2", "development"])
def test_each_function_is_there_on_first_use(version):
    arguments = version, logging.getLogger(), SimpleNamespace(host_dir="/task")
    for name, theirs in vars(TaskInputStdLib(*arguments)).items():
        ours = getattr(LazyInputStdLib(*arguments), name)
        assert type(ours) is type(theirs), name
        assert not isinstance(theirs, str) or ours == theirs
    assert not hasattr(LazyInputStdLib(*arguments), "no_such_function")


TANGLE = """version 1.1
task t { input { Int x } command <<< >>> output { Int y = x } }
workflow w {
  call t as first { input: x = 1 }
  scatter (i in range(4)) {
    call t as a { input: x = i }
    if (i % 2 == 0) { call t as b { input: x = a.y + first.y } }
    scatter (j in range(i)) { call t as c { input: x = j + select_first([b.y, a.y]) } }
  }
  call t as last { input: x = length(flatten(c.y)) }
}
"""


@pytest.mark.parametrize("seed", range(5))
def test_calls_become_ready_when_miniwdl_would_find_them(tmp_path, seed):
    (document := WDL.parse_document(TANGLE)).typecheck()
    cfg, stdlib = Loader(logging.getLogger()), StdLib.Base("1.1")

    def history(kind):
        state, chance = (
            kind("w", str(tmp_path), document.workflow, Env.Bindings()),
            random.Random(seed),
        )
        running, seen = [], []
        while state.outputs is None:
            while call := state.step(cfg, stdlib):
                running.append(call)
            seen.append([call.id for call in running])
            if running:
                done = running.pop(chance.randrange(len(running)))
                state.call_finished(done.id, Env.Bindings().bind("y", done.inputs["x"]))
        return seen

    theirs = history(StateMachine)
    assert any("call-last" in running for running in theirs)
    assert history(WatchfulStateMachine) == theirs
