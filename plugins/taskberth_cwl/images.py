"""The name of a job's image. The executor pulls it, and pins its digest."""

import subprocess
import threading

from cwltool.context import RuntimeContext
from cwltool.errors import WorkflowException
from cwltool.job import ContainerCommandLineJob, JobBase

from taskberth.plugin_api import LaunchError
from taskberth_cwl.documents import plain, requirement

_WAYS_TO_AN_IMAGE = ("dockerPull", "dockerImageId", "dockerFile", "dockerLoad", "dockerImport")
_one_at_a_time = threading.Lock()


def image_of(job: JobBase, context: RuntimeContext) -> str | None:
    """None for a job that runs on the host."""
    if not isinstance(job, ContainerCommandLineJob):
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
    # cwltool builds, loads or imports it with the `docker` command, once for each name.
    try:
        with _one_at_a_time:
            return job.get_from_requirements(
                ways, context.pull_image, context.force_docker_pull, f"{job.stagedir}/"
            )
    except (OSError, WorkflowException, subprocess.CalledProcessError) as error:
        raise LaunchError(f"cannot get its image: {error}") from None
