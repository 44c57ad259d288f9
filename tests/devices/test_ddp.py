import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ddp.py"


def train(folder, killed=False):
    (folder / "rendezvous").unlink(missing_ok=True)
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            command = [sys.executable, EXAMPLE, rank, "2", folder]
            ranks.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(ranks[-1].kill)
        if killed:
            assert b"epoch" in ranks[0].stdout.readline()
        else:
            assert [rank.wait() for rank in ranks] == [0, 0]
    return torch.load(folder / "checkpoint.pt")


@pytest.mark.timeout(600)
def test_two_ranks_that_are_killed_and_resumed_end_with_the_same_weights(tmp_path):
    unbroken = train(tmp_path / "unbroken")
    assert train(tmp_path / "broken", killed=True)["step"] < unbroken["step"]
    resumed = train(tmp_path / "broken")
    assert resumed["step"] == unbroken["step"]
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)
