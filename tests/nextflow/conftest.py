import pytest

from tests.nextflow.running import Pipelines
from tests.rig.missing import RigUnavailable, missing
from tests.rig.nextflow import NEWEST, fetch


@pytest.fixture
def nf(request, lab, docker):
    """Runs pipelines in the lab. Parametrize it indirectly for another version of Nextflow."""
    try:
        return Pipelines(lab, fetch(getattr(request, "param", NEWEST)))
    except RigUnavailable as reason:
        missing(str(reason))
