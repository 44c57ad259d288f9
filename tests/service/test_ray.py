import subprocess
import sys
from pathlib import Path

import pytest
from helpers import run_program
from ray_on_loopback import loopback_only


@pytest.mark.timeout(600)
def test_on_a_cluster():
    """Apart, since Ray's processes, threads and warnings would fail the other tests' leak checks."""
    tests = Path(__file__).parents[1] / "on_a_cluster.py"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-W",
        "ignore",
        "-p",
        "no:unraisableexception",
        tests,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.timeout(600)
def test_a_ray_that_distribute_starts_lasts_for_later_epochs():
    program = """
        import asyncdata as ad

        ds = ad.distribute(ad.range(20).map(abs), 1)
        print([sorted(ds) == list(range(20)) for _ in range(2)])
    """
    with loopback_only():
        assert run_program(program).endswith("[True, True]\n")
