import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, *arguments):
    command = [sys.executable, "-W", "error", EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True)


def test_the_digits_model_learns():
    output = run("train_digits.py")
    assert float(re.search(r"held-out accuracy: ([\d.]+)% of 360", output)[1]) >= 95
    assert "read_tfrecord" in output


def test_the_rl_loop_resumes_with_each_episode_once():
    assert "400 episodes, 400 distinct" in run("rl_loop.py")
