"""The variables by which HealthOmics tells a task which run and task it is."""

import functools
import random

RUN_VARIABLES = "AWS_WORKFLOW_"
_ARN = "arn:aws:omics:local:000000000000"


@functools.lru_cache(maxsize=1024)
def run_variables(run: str) -> dict[str, str]:
    return _variables("run", run, run)


def task_variables(run: str, attempt: str) -> dict[str, str]:
    """Each attempt is a task of its own, as on AWS."""
    return run_variables(run) | _variables("task", attempt, f"{run}/{attempt}")


def _variables(kind: str, name: str, seed: str) -> dict[str, str]:
    """The same in every process."""
    digits = random.Random(seed.encode(errors="replace"))
    uuid = "-".join(digits.randbytes(size).hex() for size in (4, 2, 2, 2, 6))
    variable = RUN_VARIABLES + kind.upper()
    return {variable: f"{_ARN}:{kind}/{name}", f"{variable}_ID": name, f"{variable}_UUID": uuid}
