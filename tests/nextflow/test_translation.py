"""Directives, Docker options and stored links, read with no Nextflow."""

import os

import msgspec
import pytest

from taskberth.plugin_api import Mount, Outputs, Place, UsageError
from taskberth_nextflow.docker_options import read_options
from taskberth_nextflow.messages import Request
from taskberth_nextflow.resources import ResourceReader
from taskberth_nextflow.staging import input_mounts
from taskberth_nextflow.stored_outputs import decode_links

GB = 1 << 30
L4 = {"acceleratorType": "nvidia-l4", "acceleratorCount": 1}
NOTHING = Request(None, None, None, None, None, None, "")


def read(**directives):
    request = msgspec.structs.replace(NOTHING, **directives)
    return ResourceReader("job", Place("main.nf", 1), ()).read(request)


@pytest.mark.parametrize(
    ("directives", "expected"),
    [
        ({"order": [{"cpus": 2.9, "memory": {"bytes": 3 * GB - 1}}]}, (None, 0, 2, 2048)),
        ({"order": [{"cpus": "0", "memory": {"bytes": 1}}]}, (None, 0, 1, 1024)),
        ({"order": [L4]}, ("nvidia-l4", 1, 4, 16384)),
        ({"order": [L4], "cpus": 2, "memory_bytes": 5 * GB // 2}, ("nvidia-l4", 1, 2, 2048)),
        ({"memory_bytes": 5 * GB // 2}, (None, 0, 1, 2560)),
        ({"order": [L4 | {"omicsMaxMemory": {"bytes": 8 * GB}}]}, ("nvidia-l4", 1, 4, 8192)),
        ({"accelerator_count": 2}, ("any", 2, 1, 1024)),
        ({"container_options": "--gpus all"}, ("any", 1, 1, 1024)),
        ({"container_options": "--rm --gpus=2"}, ("any", 2, 1, 1024)),
        ({"container_options": "--gpus all", "accelerator_count": 0}, (None, 0, 1, 1024)),
    ],
)
def test_sizes(directives, expected):
    [got] = read(**directives).profiles
    assert (got.gpu_type, got.gpu_count, got.cpus, got.memory_mib) == expected


@pytest.mark.parametrize(
    ("order", "rule", "words"),
    [
        (L4, "2", "is not a list"),
        ([], "3", "is empty"),
        ([{}], "5", "cpus: 1"),
        ([{"acceleratorType": "nvidia-l4"}], "6", "no acceleratorCount"),
        ([L4 | {"acceleratorType": "nvidia-l5"}], "7", "did you mean nvidia-l4"),
        ([{"cpu": 2}], "10", "did you mean cpus"),
        (["nvidia-l4"], "11", "not a map"),
        *(([{"cpus": bad}], "11", "cpus cannot be") for bad in (-1, "many", "nan", True, [1])),
        ([{"memory": 24}], "11", "24.GB"),
        ([{"cpus": 1}, L4], "cpu-last", "not last"),
    ],
)
def test_mistakes_are_worded_for_nextflow(order, rule, words):
    reading = read(order=order)
    [finding] = reading.findings
    assert reading.profiles is None
    assert finding.rule == rule
    assert words in str(finding)


@pytest.mark.parametrize(
    ("directives", "words"),
    [
        ({"accelerator_count": 1, "cpus": 4, "max_cpus": 2}, "omicsMaxCpu"),
        ({"accelerator_count": 1, "max_memory": "8 GiB"}, 'omicsMaxMemory cannot be "8 GiB"'),
        ({"order": [L4], "max_cpus": 8}, "Move it into a GPU profile"),
    ],
)
def test_the_maximums_of_a_search_are_checked(directives, words):
    reading = read(**directives)
    assert reading.profiles is None
    assert words in str(reading.findings[0])


def test_docker_options(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "a b")
    (tmp_path / "env").write_bytes(b"\xef\xbb\xbfFILED=1\r\n# note\r\n")
    options = read_options(
        f"""--gpus '"device=0"' -it --net=none -e MINE -e "X=$MINE" -e CUDA_VISIBLE_DEVICES=0
        --env-file {tmp_path}/env -v $PWD:/here:ro --mount type=bind,src=/tmp,dst=/there
        --shm-size=8G --entrypoint "" -u `id -u`""",
        str(tmp_path),
    )
    assert options.env == {"FILED": "1", "MINE": "a b", "X": "a b"}
    assert options.mounts == (Mount(str(tmp_path), "/here"), Mount("/tmp", "/there", True))
    assert (options.shm_mib, options.network, options.keep_entrypoint) == (8192, "none", False)
    assert options.as_caller(image_runs_as_root=False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("--device /dev/fuse", "Docker option --device"),
        ("-v named:/data", "Mount a path of the host"),
        ("-v /no/such/folder:/data", "does not exist"),
        ("--shm-size lots", "write it like 8g"),
        ("-e 'open", "cannot read the Docker options"),
        ("-u 54321", "--user 54321"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(text, words):
    with pytest.raises(UsageError, match=words):
        read_options(text, "/").as_caller(image_runs_as_root=True)


def test_links_are_mounted_but_not_those_into_the_system(tmp_path):
    folder, outside = tmp_path / "folder", tmp_path / "outside"
    folder.mkdir()
    outside.touch()
    targets = {"up": "../outside", "shell": "/bin/sh", "loop": ".", "dangling": "../absent"}
    for name, target in targets.items():
        os.symlink(target, folder / name)
    mounted = [mount.target for mount in input_mounts([str(folder)], "/work")]
    assert mounted == [str(folder), str(outside)]


def test_a_wide_gather_gets_one_mount(tmp_path):
    paths = [tmp_path / f"{number}/out" for number in range(300)]
    for path in paths:
        path.mkdir(parents=True)
    assert input_mounts(map(str, paths), str(tmp_path)) == [Mount(str(tmp_path), str(tmp_path))]


@pytest.mark.parametrize(
    "links",
    [
        None,
        {"../up": ["", "x"]},
        {"x": ["", "/etc/passwd"]},
        {"x": ["in", "../sibling"]},
        {"x": ["unknown", "."]},
        {"x": ["in", "."], "x/y": ["", "z"]},
        {"x": ["in", "."], "./x/y": ["", "z"]},
    ],
)
def test_a_damaged_entry_makes_no_link_outside_the_task(links):
    class Task:
        files = ("in",)

    with pytest.raises(ValueError):  # noqa: PT011
        decode_links(Task, Outputs(files=[], folders=[], links={}, other_outputs={"links": links}))
