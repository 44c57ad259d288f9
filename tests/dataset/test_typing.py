import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CHAINS = "tests/typed/chains.py"


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "checker",
    [
        ["mypy", "--strict", "--follow-imports=silent", CHAINS],
        ["pyright", "--project", "tests/typed", "--pythonpath", sys.executable],
    ],
    ids=["mypy", "pyright"],
)
def test_the_element_type_is_inferred_through_a_chain(checker):
    offline = os.environ | {
        "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"
    }  # Or it looks for a newer version.
    command = [sys.executable, "-m", *checker]
    done = subprocess.run(command, cwd=ROOT, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
