from pathlib import Path

import pytest

from taskberth.capacity.location import Location, privacy_problem

DISK = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
IMAGE = "1 0 0:50 / / rw shared:1 - overlay overlay rw\n"
PRIVATE_TMP = (
    "2 1 8:1 /var/tmp/systemd-private-ab-ci.service-x/tmp /a\\040b rw - ext4 /dev/sda1 rw\n"
)


@pytest.mark.parametrize(
    ("mounts", "marker", "remedy"),
    [
        (DISK, None, None),
        (DISK, ".dockerenv", None),
        (DISK + PRIVATE_TMP, None, "BindPaths="),
        (IMAGE, ".dockerenv", "docker run -v"),
        (IMAGE, "var/run/secrets/kubernetes.io", "docker run -v"),
        (IMAGE + "2 1 0:51 / /a\\040b rw - tmpfs tmpfs rw\n", ".dockerenv", "docker run -v"),
        (IMAGE + "2 1 8:1 /l /a\\040b/ledger rw - ext4 /dev/sda1 rw\n", ".dockerenv", None),
    ],
    ids=["host", "vm", "PrivateTmp", "container", "pod", "tmpfs", "bind mount"],
)
def test_a_ledger_that_is_private_by_accident_is_named(tmp_path, mounts, marker, remedy):
    for name in filter(None, ["proc/self/mountinfo", marker]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(mounts)
    problem = privacy_problem(Location(Path("/a b/ledger")), str(tmp_path))
    assert remedy in problem if remedy else problem is None
    assert privacy_problem(Location(Path("/a b/ledger"), nested=True), str(tmp_path)) is None
