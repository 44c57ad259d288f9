import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ddp.py"

KILLED_IN_STEP_38 = """
import itertools, os, pathlib, signal, sys
import train_ddp

step, steps = train_ddp.train_step, itertools.count(1)
train_ddp.train_step = lambda *arguments: (
    os.kill(os.getpid(), signal.SIGKILL) if next(steps) == 38 else step(*arguments)
)
train_ddp.main(int(sys.argv[1]), int(sys.argv[2]), pathlib.Path(sys.argv[3]))
"""


def train(folder, killed=False):
    (folder / "rendezvous").unlink(missing_ok=True)
    program = ["-c", KILLED_IN_STEP_38] if killed else [EXAMPLE]
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            command = [sys.executable, *program, rank, "2", folder]
            ranks.append(stack.enter_context(subprocess.Popen(command, cwd=EXAMPLE.parent)))
            stack.callback(ranks[-1].kill)
        assert [bool(rank.wait()) for rank in ranks] == [killed, killed]
    return torch.load(folder / "checkpoint.pt")


@pytest.mark.timeout(600)
def test_two_ranks_that_are_killed_and_resumed_end_with_the_same_weights(tmp_path):
    unbroken = train(tmp_path / "unbroken")
    assert train(tmp_path / "broken", killed=True)["step"] == 35
    resumed = train(tmp_path / "broken")
    assert resumed["step"] == unbroken["step"]
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)
