"""The Nextflow config that loads the plugin: `taskberth-nextflow-config` prints it."""

import argparse
import sys
from pathlib import Path

_HERE = Path(__file__).parent


def config_text() -> str:
    return f"""\
// Loads taskberth's plugin, and sets the executor to 'taskberth'.
process.executor = new groovy.lang.GroovyShell(new groovy.lang.Binding([
    python: {_literal(sys.executable)},
    sources: {_literal(_HERE / "jvm")},
])).evaluate(new File({_literal(_HERE / "load.groovy")}))
"""


def _literal(path: str | Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    return f"'{escaped}'"


def main() -> None:
    about = "Print the config that makes `nextflow run -c FILE` run its tasks through taskberth."
    argparse.ArgumentParser(description=about).parse_args()
    print(config_text(), end="")
