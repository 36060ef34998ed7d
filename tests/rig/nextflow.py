"""Real Nextflow, from the jars that its makers publish to Maven's repositories.

`python -m tests.rig.nextflow` fetches every version ahead of the tests, into build/nextflow.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.rig.missing import RigUnavailable

# The last of each series whose every jar is to be had.
NEWEST, OLDEST = "24.10.0", "23.10.1"
VERSIONS = (NEWEST, OLDEST)

_FOLDER = Path(__file__).parents[2] / "build" / "nextflow"
_POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>taskberth</groupId><artifactId>rig</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>io.nextflow</groupId><artifactId>nextflow</artifactId><version>{version}</version>
  </dependency></dependencies>
</project>
"""
# Nextflow's own launcher downloads a jar from elsewhere. This starts the same class the same way.
_LAUNCHER = """\
#!/bin/sh
export NXF_HOME="${{NXF_HOME:-$HOME/.nextflow}}" NXF_CLI="nextflow $*"
exec {java} -Dfile.encoding=UTF-8 -Djava.awt.headless=true $NXF_OPTS {opens} \\
    -cp "${{0%/*}}/../lib/*" nextflow.cli.Launcher "$@"
"""
_OPENED = (
    *("java.lang", "java.io", "java.nio", "java.net", "java.util", "java.util.regex"),
    *("java.util.concurrent.locks", "java.util.concurrent.atomic", "java.nio.file.spi"),
    *("sun.nio.ch", "sun.nio.fs"),
)


@dataclass(frozen=True)
class Nextflow:
    version: str
    folder: Path

    @property
    def env(self):
        """Puts `nextflow` on PATH, offline. Runs share a home, so the plugin is compiled once."""
        folders = (Path(sys.executable).parent, self.folder / "bin", os.environ["PATH"])
        return {
            "PATH": os.pathsep.join(map(str, folders)),
            "NXF_HOME": str(self.folder / "home"),
            "NXF_OFFLINE": "true",
            "NXF_DISABLE_CHECK_LATEST": "true",
            "NXF_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # short runs start sooner
        }


def fetch(version=NEWEST):
    """Raises RigUnavailable."""
    if not (java := next(Path("/usr/lib/jvm").glob("*17*/bin/java"), None)):
        raise RigUnavailable("these releases of Nextflow need Java 17, in /usr/lib/jvm")
    folder = _FOLDER / version
    launcher = folder / "bin" / "nextflow"
    launcher.parent.mkdir(parents=True, exist_ok=True)
    with (_FOLDER / "lock").open("w") as lock:
        if not os.access(launcher, os.X_OK):
            fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers may all get here at once
        if not os.access(launcher, os.X_OK):
            _copy_jars(version, folder)
            opens = " ".join(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in _OPENED)
            launcher.write_text(_LAUNCHER.format(java=java, opens=opens))
            launcher.chmod(0o755)
    return Nextflow(version, folder)


def _copy_jars(version, folder):
    if not shutil.which("mvn"):
        raise RigUnavailable("fetching Nextflow needs Maven (mvn)")
    (folder / "pom.xml").write_text(_POM.format(version=version))
    command = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=lib"]
    maven = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if maven.returncode:
        raise RigUnavailable(f"Maven cannot fetch Nextflow {version}: {maven.stdout[:1000]}")


if __name__ == "__main__":
    try:
        for each in VERSIONS:
            fetch(each)
    except RigUnavailable as reason:
        sys.exit(str(reason))
