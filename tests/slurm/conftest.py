import pytest

from tests.rig.missing import RigUnavailable, missing
from tests.rig.slurm import Slurm
from tests.slurm.site import Site


@pytest.fixture(scope="package")
def cluster(nvml_library):
    try:
        with Slurm(nvml_library) as slurm:
            yield slurm
    except RigUnavailable as reason:
        missing(str(reason))


@pytest.fixture
def slurm(cluster, lab):
    """An idle cluster, to which the lab's runs send their tasks."""
    yield Site(cluster, lab)
    lab.close()
    cluster.clear()
