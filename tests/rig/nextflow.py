"""Real Nextflow, from the jars that its makers publish to Maven Central.

`python -m tests.rig.nextflow` fetches it ahead of the tests, into build/nextflow. To test another
release instead, set TASKBERTH_TEST_NEXTFLOW to the folder that has its bin/nextflow.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.rig.missing import RigUnavailable

# The newest there. Its nf-lang is not, so an earlier patch's stands in; nor is lib-trace, which
# only Seqera's platform needs. Its own Groovy cannot read Java 25's classes.
_VERSION, _LANG_VERSION, _GROOVY_VERSION = "25.04.4", "25.04.0", "4.0.33"

OTHER_RELEASE = os.environ.get("TASKBERTH_TEST_NEXTFLOW")

_FOLDER = Path(__file__).parents[2] / "build" / "nextflow"
_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>taskberth</groupId><artifactId>rig</artifactId><version>1</version>
  <dependencyManagement><dependencies>
    <dependency>
      <groupId>org.apache.groovy</groupId><artifactId>groovy-bom</artifactId>
      <version>{_GROOVY_VERSION}</version><type>pom</type><scope>import</scope>
    </dependency>
    <dependency>
      <groupId>io.nextflow</groupId><artifactId>nf-lang</artifactId>
      <version>{_LANG_VERSION}</version>
    </dependency>
  </dependencies></dependencyManagement>
  <dependencies><dependency>
    <groupId>io.nextflow</groupId><artifactId>nextflow</artifactId><version>{_VERSION}</version>
    <exclusions>
      <exclusion><groupId>io.seqera</groupId><artifactId>lib-trace</artifactId></exclusion>
    </exclusions>
  </dependency></dependencies>
</project>
"""
_OPENED = (
    *("java.lang", "java.io", "java.nio", "java.net", "java.util", "java.util.regex"),
    *("java.util.concurrent.locks", "java.util.concurrent.atomic", "java.nio.file.spi"),
    *("sun.nio.ch", "sun.nio.fs"),
)
# Nextflow's own launcher downloads a jar from elsewhere. This starts the same class the same way.
_LAUNCHER = f"""\
#!/bin/sh
export NXF_HOME="${{NXF_HOME:-$HOME/.nextflow}}" NXF_CLI="nextflow $*"
exec java -Dfile.encoding=UTF-8 -Djava.awt.headless=true $NXF_OPTS \\
    -Xlog:disable "${{AOT:--XX:AOTCache}}=${{0%/*}}/../classes.aot" \\
    --enable-native-access=ALL-UNNAMED --sun-misc-unsafe-memory-access=allow \\
    {" ".join(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in _OPENED)} \\
    -cp "${{0%/*}}/../lib/*" nextflow.cli.Launcher "$@"
"""


@dataclass(frozen=True)
class Nextflow:
    folder: Path

    @property
    def env(self):
        """Puts `nextflow` on PATH, offline. Runs share a home, so the plugin is compiled once."""
        folders = (Path(sys.executable).parent, self.folder / "bin", os.environ["PATH"])
        return {
            "PATH": os.pathsep.join(map(str, folders)),
            "NXF_HOME": str(_FOLDER / "home"),
            "NXF_OFFLINE": "true",
            "NXF_DISABLE_CHECK_LATEST": "true",
            "NXF_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # short runs start sooner
        }


def fetch():
    """Raises RigUnavailable."""
    if own := OTHER_RELEASE:
        if not os.access(f"{own}/bin/nextflow", os.X_OK):
            raise RigUnavailable(f"TASKBERTH_TEST_NEXTFLOW is {own}, which has no bin/nextflow")
        return Nextflow(Path(own).absolute())
    if not shutil.which("java"):
        raise RigUnavailable("Nextflow needs Java 25 on PATH")
    folder = _FOLDER / f"{_VERSION}-groovy-{_GROOVY_VERSION}"
    launcher = folder / "bin" / "nextflow"
    launcher.parent.mkdir(parents=True, exist_ok=True)
    with (_FOLDER / "lock").open("w") as lock:
        if not os.access(launcher, os.X_OK):
            fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers may all get here at once
        if not os.access(launcher, os.X_OK):
            _copy_jars(folder)
            (draft := launcher.with_name("draft")).write_text(_LAUNCHER)
            draft.chmod(0o755)
            _train(draft, Nextflow(folder))
            draft.rename(launcher)
    return Nextflow(folder)


def _train(launcher, nextflow):
    """Have Java keep the classes that a run loads, which takes a third off each short run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.nf").write_text("process p { script: 'true' }\nworkflow { p() }")
        env = os.environ | nextflow.env | {"AOT": "-XX:AOTCacheOutput"}
        subprocess.run([launcher, "run", "main.nf"], cwd=folder, env=env, capture_output=True)


def _copy_jars(folder):
    if not shutil.which("mvn"):
        raise RigUnavailable("fetching Nextflow needs Maven (mvn)")
    (folder / "pom.xml").write_text(_POM)
    command = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=lib"]
    maven = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if maven.returncode:
        raise RigUnavailable(f"Maven cannot fetch Nextflow {_VERSION}: {maven.stdout[:1000]}")


if __name__ == "__main__":
    try:
        fetch()
    except RigUnavailable as reason:
        sys.exit(str(reason))
