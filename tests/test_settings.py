import os
import re

import pytest

from taskberth import settings as settings_module
from taskberth.errors import UsageError
from taskberth.settings import Settings


@pytest.fixture(autouse=True)
def clean_machine(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TASKBERTH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setattr(settings_module, "MACHINE_FILE", tmp_path / "machine.toml")
    monkeypatch.chdir(tmp_path)


def write(path, text, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **options)
    return str(path)


def test_each_source_beats_the_next(tmp_path, monkeypatch):
    keys = ["priority", "max_gpus", "max_cpus", "max_wait", "stop_grace"]
    files = [
        tmp_path / "chosen.toml",
        tmp_path / "user/taskberth/config.toml",
        tmp_path / "machine.toml",
    ]
    for rank, path in enumerate(files, 3):
        write(path, "\n".join(f"{key} = {rank}" for key in keys[:rank]))
    monkeypatch.setenv("TASKBERTH_CONFIG", str(files[0]))
    monkeypatch.setenv("TASKBERTH_PRIORITY", "2")
    monkeypatch.setenv("TASKBERTH_MAX_GPUS", "2")
    settings = Settings.load(priority="1")
    assert [getattr(settings, key) for key in keys] == [1, 2, 3, 4, 5]


def test_a_file_in_the_current_folder_is_not_read(tmp_path):
    for name in ("taskberth.toml", "config.toml"):
        write(tmp_path / name, "priority = 9")
    assert Settings.load() == Settings()


def test_a_file_saved_on_windows_with_paths_from_its_own_folder(tmp_path):
    text = 'version = 1\ncache = "./c"\ncache_behavior = "CACHE_ALWAYS"\nruntime = "Host"\n'
    text += '[tasks."align*"]\ngpu_memory = "8GiB"\n'
    path = write(tmp_path / "sub/t.toml", text, encoding="utf-8-sig", newline="\r\n")
    settings = Settings.load(path)
    assert settings.cache == str(tmp_path / "sub/c")
    assert (settings.cache_behavior, settings.runtime) == ("always", "host")
    assert [settings.for_task(name).gpu_memory for name in ("align_reads", "sort")] == [8192, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('max_wiat = "5m"', "max_wiat: unknown setting (did you mean max_wait?)"),
        ("max_cpus = 0", "max_cpus: '0' is not a whole number from 1"),
        ("max_wait = [1]", "expected one value"),
        ("serves = 3", "[serves]"),
        ("[tasks.a]\ncpu = 1", "(did you mean cpus?); a task takes"),
        ("version = 2", "upgrade taskberth"),
        ("max_wait = 5m", "is not TOML"),
    ],
)
def test_mistakes_in_a_file(tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        Settings.load(write(tmp_path / "t.toml", text))


def test_a_setting_written_below_a_table_is_not_taken_for_an_entry(tmp_path):
    (path := tmp_path / "lab.toml").write_text('[images]\n"a" = "b"\nruntime = "host"')
    with pytest.raises(UsageError, match="move it above the first table"):
        Settings.load(str(path))


def test_a_misspelt_variable_is_an_error_and_a_strangers_is_not(monkeypatch):
    monkeypatch.setenv("TASKBERTH_TASK_CPUS", "4")
    monkeypatch.setenv("TASKBERTH_IMAGE_TAG", "1")
    assert Settings.load() == Settings()
    monkeypatch.setenv("TASKBERTH_MAXWAIT", "5m")
    with pytest.raises(UsageError, match="did you mean max_wait"):
        Settings.load()
