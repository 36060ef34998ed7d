import pytest

from tests.nextflow.running import Pipelines
from tests.rig.nextflow import NEWEST


@pytest.fixture
def nf(request, lab, docker):
    """Runs pipelines in the lab. Parametrize it indirectly for another version of Nextflow."""
    return Pipelines(lab, getattr(request, "param", NEWEST))
