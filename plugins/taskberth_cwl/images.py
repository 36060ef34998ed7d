"""The name of a job's image. The executor pulls it, and pins its digest."""

import subprocess
import threading

from cwltool.context import RuntimeContext
from cwltool.docker import DockerCommandLineJob
from cwltool.errors import WorkflowException
from cwltool.job import JobBase

from taskberth.plugin_api import LaunchError, Run
from taskberth_cwl.documents import plain, requirement

_WAYS_TO_AN_IMAGE = ("dockerPull", "dockerImageId", "dockerFile", "dockerLoad", "dockerImport")
_one_at_a_time = threading.Lock()


def image_of(job: JobBase, context: RuntimeContext, run: Run) -> str | None:
    """None for a job that runs on the host."""
    if not isinstance(job, DockerCommandLineJob):
        return None
    docker = requirement(job, "DockerRequirement")
    ways = plain({name: docker[name] for name in _WAYS_TO_AN_IMAGE if docker.get(name)})
    if "dockerPull" in ways:  # HealthOmics evaluates it; cwltool does not
        ways["dockerPull"] = image = plain(job.builder.do_eval(ways["dockerPull"]))
        if not (image and isinstance(image, str)):
            raise WorkflowException(f"dockerPull gave {image!r}, which is not the name of an image")
        if len(ways) == 1 and context.pull_image and not context.force_docker_pull:
            return image
    elif "dockerImageId" not in ways:
        raise WorkflowException("its DockerRequirement has neither dockerPull nor dockerImageId")
    if (runtime := run.runtime("").name) == "apptainer":
        return _name_for_apptainer(ways)
    job.docker_exec = runtime  # with which cwltool builds, loads or imports it, once for each name
    try:
        with _one_at_a_time:
            return job.get_from_requirements(
                ways, context.pull_image, context.force_docker_pull, f"{job.stagedir}/"
            )
    except (OSError, WorkflowException, subprocess.CalledProcessError) as error:
        raise LaunchError(f"cannot get its image: {error}") from None


def _name_for_apptainer(ways: dict[str, str]) -> str:
    if "dockerPull" in ways and "dockerFile" not in ways:
        return ways["dockerPull"]
    if unusable := sorted(ways.keys() - {"dockerPull", "dockerImageId"}):
        raise LaunchError(
            f"Apptainer cannot make an image from {unusable[0]}. Build a SIF file, and give its "
            "path as dockerPull"
        )
    return ways["dockerImageId"]
