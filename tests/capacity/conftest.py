import itertools

import pytest

from tests.capacity.support import Participant, PretendedNvml, machine_with


@pytest.fixture(autouse=True)
def _outside_any_grant(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "TASKBERTH_TASK_LEDGER"):
        monkeypatch.delenv(name, raising=False)


class Site:
    """One machine's ledger, and the runs that join it from the test's own process."""

    def __init__(self, folder):
        self.folder = folder
        self.nvml = PretendedNvml("L4")
        self.runs = []
        self._numbers = itertools.count()

    def install(self, *models):
        self.nvml = PretendedNvml(*models)

    def join(self, stop_containers=lambda *_: False, **settings):
        machine = machine_with(self.nvml, ledger_dir=self.folder, **settings)
        self.runs.append(Participant(f"run{next(self._numbers)}", machine, stop_containers))
        return self.runs[-1]

    def leave(self, run):
        self.runs.remove(run)
        run.close()


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "ledger")
    yield site
    for run in site.runs:
        run.close()
