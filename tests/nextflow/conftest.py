import pytest

from tests.nextflow.running import STRICT, Pipelines


@pytest.fixture
def nf(request, lab, docker):
    """Runs pipelines in the lab. Parametrize it indirectly for Nextflow's other parser."""
    return Pipelines(lab, getattr(request, "param", STRICT))
