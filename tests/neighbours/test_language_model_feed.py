import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model_feed.py"


@pytest.mark.timeout(600)
def test_a_killed_run_resumes_on_other_ranks_with_the_same_batches_and_loss():
    settings = {**os.environ, "HF_HUB_OFFLINE": "0"}  # It downloads GPT-2's tokenizer.
    output = subprocess.check_output([sys.executable, EXAMPLE], env=settings, text=True)
    assert "the same 20 global batches as 1 rank without a break: True" in output
    assert re.search(r"killed after step 12, and 3 went on from step (11|16)", output)
    resumed, unbroken = (
        list(map(float, each)) for each in re.findall(r": ([\d.]+) to (.+)", output)
    )
    assert resumed == pytest.approx(unbroken, abs=0.02) and resumed[1] < resumed[0] - 2
