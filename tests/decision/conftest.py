import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def scenario():
    """The benchmark's synthetic classifier, so that tests and published figures share one."""
    script = Path(__file__).parents[2] / "benchmarks" / "guarantee_simulation.py"
    return runpy.run_path(str(script))["Scenario"]
