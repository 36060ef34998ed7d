"""Folders and zips as workflows."""

import os
import stat
import zipfile
from pathlib import Path

import pytest

from taskberth.errors import UsageError
from taskberth.sources import bundles
from taskberth.sources.documents import read_object


def entry_of(tmp_path, files, main=None):
    with zipfile.ZipFile(archive := tmp_path / "Pipe.ZIP", "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, text in files.items():
            zipped.writestr(name, text)
    found = bundles.find_entry(str(archive), main, (".wdl", ".nf"), str(tmp_path / "in"))
    return Path(found)


@pytest.mark.parametrize(
    ("files", "main", "chosen"),
    [
        ({"a.wdl": "", "lib/b.wdl": ""}, None, "a.wdl"),
        ({"a.wdl": "", "Main.WDL": ""}, None, "Main.WDL"),
        ({"a.wdl": "", "pipe.wdl": ""}, None, "pipe.wdl"),
        ({"main.wdl": "", "b.wdl": "", "cli-input.yaml": "\ufeffmain: b.wdl\r\n"}, None, "b.wdl"),
        ({"main.nf": "", "config.yaml": "[not: what we expect"}, None, "main.nf"),
        ({"top/a.wdl": "", "top/._a.wdl": "", "__MACOSX/top/._a.wdl": ""}, None, "top/a.wdl"),
        ({"top/a.wdl": "", "top/lib/b.wdl": ""}, "lib/b.wdl", "top/lib/b.wdl"),
        ({"lib\\a.wdl": "", "main.wdl": ""}, "lib/a.wdl", "lib/a.wdl"),
    ],
)
def test_the_main_file(tmp_path, files, main, chosen):
    assert str(entry_of(tmp_path, files, main)).endswith(f"/Pipe/{chosen}")


def test_a_choice_is_left_to_the_user(tmp_path):
    with pytest.raises(UsageError, match=r"--main, such as a\.wdl, b\.wdl$"):
        entry_of(tmp_path, {"a.wdl": "", "b.wdl": "", "lib/c.wdl": ""})


def test_an_edited_zip_is_unpacked_afresh(tmp_path):
    assert [entry_of(tmp_path, {"a.wdl": text}).read_text() for text in "12"] == ["1", "2"]


@pytest.mark.parametrize("name", ["../../../x", "a/../../../../x", "..\\..\\..\\x", "{tmp}/x"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, name):
    with pytest.raises(UsageError, match="outside its folder"):
        entry_of(tmp_path, {"a.wdl": "", name.format(tmp=tmp_path): "evil"})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["Pipe.ZIP", "in"]


def member(name, mode):
    info = zipfile.ZipInfo(name)
    info.external_attr = mode << 16
    return info


def test_scripts_stay_executable_and_links_are_not_made(tmp_path):
    files = {"a.wdl": "", member("bin/x", 0o4755): "", member("out", stat.S_IFLNK): str(tmp_path)}
    folder = entry_of(tmp_path, files).parent
    assert os.stat(folder / "bin/x").st_mode & 0o4100 == 0o100
    assert not (folder / "out").is_symlink()


def test_a_huge_or_broken_zip_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "_MOST_BYTES", 1000)
    with pytest.raises(UsageError, match="holds over"):
        entry_of(tmp_path, {"a.wdl": " " * 1001})
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(UsageError, match="not a zip file"):
        bundles.find_entry(str(tmp_path / "cut.zip"), None, (".wdl",), str(tmp_path))


def test_yaml_that_multiplies_itself_is_refused(tmp_path):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 20)]
    (path := tmp_path / "inputs.yml").write_text("\n".join(["a0: &a0 1", *levels]))
    with pytest.raises(UsageError, match="holds over"):
        read_object(str(path), "the inputs")
