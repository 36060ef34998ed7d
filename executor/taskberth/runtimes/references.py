"""The forms that an image's name takes."""


def sif_path(reference: str) -> str | None:
    """None unless it names a file."""
    path = reference.removeprefix("file://")
    if "://" in path:
        return None
    is_path = path != reference or path.startswith(("./", "../"))
    return path if is_path or path.endswith((".sif", ".simg", ".img")) else None


def docker_name(reference: str) -> str:
    """Pipelines that were written for Apptainer put the scheme in front."""
    return reference.removeprefix("docker://")
