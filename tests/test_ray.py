import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(600)
def test_on_a_cluster():
    """Apart, since Ray's processes, threads and warnings would fail the other tests' leak checks."""
    tests = Path(__file__).with_name("on_a_cluster.py")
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
