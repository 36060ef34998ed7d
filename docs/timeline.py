"""Draws a run's timeline for the README. Needs Chromium.

.venv/bin/python -m docs.timeline RUN [docs/timeline.png]

RUN is as for `taskberth report`: an id, `last`, or the path of a record from any machine.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rig.browser import open_browser
from tests.rig.missing import RigUnavailable

IMAGE = Path(__file__).with_suffix(".png")


def main(run, image=IMAGE):
    with tempfile.TemporaryDirectory() as folder, open_browser() as browser:
        page = Path(folder, "report.html")
        command = [Path(sys.executable).with_name("taskberth"), "report", run, "-o", page]
        if code := subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            sys.exit(code)
        browser.open(page, width=1100, scale=1.5)
        browser.evaluate("document.querySelector('.modebar')?.remove()")
        Path(image).write_bytes(browser.screenshot("#timeline"))
    print("wrote", image)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except RigUnavailable as reason:
        sys.exit(str(reason))
