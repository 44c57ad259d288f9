import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, *arguments):
    command = [sys.executable, "-W", "error", EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True)


def test_the_digits_model_learns():
    output = run("train_digits.py")
    assert float(re.search(r"held-out accuracy: ([\d.]+)% of 360", output)[1]) >= 95
    assert "read_tfrecord" in output


@pytest.mark.parametrize("late", ["wait", "retry", "drop"])
def test_the_rl_loop_learns_within_its_bound_and_resumes(late):
    output = run("rl_loop.py", "--late", late)
    counts = r"(\d+) groups trained on, (\d+) distinct, (\d+) rejected, (\d+) dropped"
    trained, distinct, rejected, dropped = map(int, re.search(counts, output).groups())
    assert trained == distinct == 800 - rejected - dropped
    assert late == "drop" or not dropped
    assert "resuming after 10 updates" in output
    assert int(re.search(r"largest lag: (\d+)", output)[1]) <= 2
    assert float(re.search(r"right answers: 25% before, (\d+)% after", output)[1]) >= 70
