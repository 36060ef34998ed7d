"""The tests run on the checkout, and would not notice a file that the wheel leaves out."""

import subprocess
import sys
import zipfile

from tests.rig.user import REPOSITORY


def test_the_wheel_holds_every_file_of_the_packages_and_the_licence(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "-q", "-w", tmp_path, REPOSITORY]
    subprocess.run(build, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())
    sources = {
        str(path.relative_to(root))
        for root in (REPOSITORY / "executor", REPOSITORY / "plugins")
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"taskberth_cwl/schema.yml", "taskberth_nextflow/jvm/MANIFEST.MF"} < sources
    assert sources - held == set()
    assert any(name.endswith("/licenses/LICENSE") for name in held)
