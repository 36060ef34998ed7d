"""`make demo`: run the k-mer example twice, the second time from the call cache.

It uses Docker if it can and the host otherwise; TASKBERTH_RUNTIME=host asks for the host.
"""

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import docker
from docker.errors import DockerException, ImageNotFound

REPOSITORY = Path(__file__).resolve().parents[1]
EXAMPLE = Path("examples/kmers")
IMAGE_RECIPE = Path("containers/kmers")
IMAGE = "taskberth-kmers:1"
OUTPUT = Path("build/demo")
PIP = [sys.executable, "-m", "pip"]


def say(message):
    print(f"\n== {message}", flush=True)


def output_of(command):
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}`{shlex.join(command)}` exited with {result.returncode}")
    return result.stdout


def choose_runtime():
    """Prepare a runtime, and return the arguments that make `taskberth run` use it."""
    obstacle = prepare_docker()
    if obstacle is None:
        say(f"Using Docker: a daemon answers and has {IMAGE}")
        return [f"image={IMAGE}", "--runtime", "docker"]
    say(f"Using the host runtime: {obstacle}")
    prepare_host_gpus()
    # On the host, the list of installed packages stands for the image in cache keys.
    packages = OUTPUT / "packages.txt"
    packages.write_text(output_of([*PIP, "freeze", "--exclude-editable"]))
    return ["--runtime", "host", "--environment", str(packages)]


def prepare_docker():
    """Make sure that Docker has the image. Return None if it does, or else why not."""
    if os.environ.get("TASKBERTH_RUNTIME") == "host":
        return "TASKBERTH_RUNTIME asks for it"
    try:
        client = docker.from_env()
        client.ping()
    except DockerException, OSError:
        return "no Docker daemon answers"
    try:
        client.images.get(IMAGE)
    except ImageNotFound:
        say(f"Building {IMAGE}, once; CUDA's libraries make it a few GB")
        try:
            client.images.build(path=str(IMAGE_RECIPE), tag=IMAGE, forcerm=True)
        except (DockerException, OSError) as error:
            return f"{IMAGE} could not be built ({error})"
    return None


def prepare_host_gpus():
    """Install CuPy if there is a card to use it on; failing that, hide the cards."""
    if not json.loads(output_of(["taskberth", "gpus", "--json"]))["cards"]:
        return
    if importlib.util.find_spec("cupy") is None:
        say("This machine has a GPU: installing CuPy and CUDA's libraries, a few GB")
        subprocess.run([*PIP, "install", "--requirement", IMAGE_RECIPE / "requirements.txt"])
    if subprocess.run([sys.executable, "-c", "import cupy; cupy.arange(2).sum()"]).returncode:
        say("CuPy could not be installed or does not work here: hiding the GPUs to count on CPUs")
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def run_example(title, runtime_arguments):
    """Return the table of top k-mers, and how many tasks had to be executed for it."""
    command = [
        *("taskberth", "run", f"{EXAMPLE}/kmers.wdl", f"script={EXAMPLE}/kmers.py"),
        *runtime_arguments,
        *("--dir", f"{OUTPUT}/runs", "--cache", f"{OUTPUT}/cache", "--cache-behavior", "always"),
    ]
    say(f"{title}: {shlex.join(command)}")
    started = time.monotonic()
    result = json.loads(output_of(command))
    seconds = time.monotonic() - started
    # Only a task that was executed leaves a stderr.txt in the run's folder.
    executed = len(list(Path(result["dir"]).glob("call-*/stderr.txt")))
    outputs = result["outputs"]
    devices = ", ".join(outputs["kmers.counted_on"])
    say(f"{title} took {seconds:.1f} s and executed {executed} tasks; shards counted on {devices}")
    return Path(outputs["kmers.top_kmers"]).read_text(), executed


def main():
    os.chdir(REPOSITORY)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # The example would wait 45 minutes for a busy card, which is too long for a demonstration.
    os.environ.setdefault("TASKBERTH_MAX_WAIT", "30s")
    if OUTPUT.exists():
        shutil.rmtree(OUTPUT)
    OUTPUT.mkdir(parents=True)

    runtime_arguments = choose_runtime()
    table, _ = run_example("First run", runtime_arguments)
    cached_table, executed_again = run_example("Second run", runtime_arguments)

    say("The most frequent k-mers")
    print(table, end="")
    if cached_table != table:
        sys.exit(f"The second run disagrees:\n{cached_table}")
    if executed_again:
        sys.exit(f"The second run executed {executed_again} tasks that should have been cached")
    say("Both runs agree, and the second came from the cache")


if __name__ == "__main__":
    main()
