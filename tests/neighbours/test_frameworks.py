"""The loader under Lightning, Accelerate and the Hugging Face Trainer, on two gloo ranks."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from on_two_ranks import EPOCHS, STOPS, N, counted

import asyncdata as ad
from asyncdata.torch import DataLoader

pytestmark = pytest.mark.timeout(900)

SCRIPT = Path(__file__).with_name("on_two_ranks.py")


def on_two_ranks(framework, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(SCRIPT.parents[1]), os.environ.get("PYTHONPATH", "")]),
    }
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            env = {**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank}
            command = [sys.executable, SCRIPT, framework, folder]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=env, cwd=folder)))
            stack.callback(ranks[-1].kill)
        assert [rank.wait() for rank in ranks] == [0, 0]
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


def ids(batches, epoch):
    return [each for at, batch in batches if at == epoch for each in batch["id"]]


@pytest.mark.parametrize("framework", ["lightning", "accelerate", "trainer"])
def test_ranks_share_the_data_and_a_resumed_run_equals_an_unbroken_one(framework, tmp_path):
    ranks = on_two_ranks(framework, tmp_path)
    assert {"torch", "ours"} <= ranks[0].keys()
    for name in ranks[0]:
        unbroken = [rank[name]["None"] for rank in ranks]
        orders = [ids(unbroken[0], k) + ids(unbroken[1], k) for k in range(EPOCHS)]
        assert all(sorted(order) == list(range(N)) for order in orders), name
        assert len(set(map(tuple, orders))) == EPOCHS, name
        if name == "torch_rebuilt":  # Accelerate has made a loader of its own.
            continue
        noise = [each for batches in unbroken for _, batch in batches for each in batch["noise"]]
        assert len(set(noise)) == N * EPOCHS, name
        for rank, batches in zip(ranks, unbroken, strict=True):
            for stop in STOPS:
                assert rank[name][str(stop)] == batches[stop:], (name, stop)


def test_uneven_ranks_and_the_states_of_other_ranks(tmp_path):
    first, second = on_two_ranks("torch_alone", tmp_path)
    assert (first["pad"], second["pad"]) == ([[0, 1, None, None]] * 2, [[0, 1, 2, 3]] * 2)
    assert first["stop"] == second["stop"] == [0, 1]
    assert (first["pad_restored"], second["pad_restored"]) == ([None], [3])
    assert (first["rank_in_worker"], second["rank_in_worker"]) == ([[2, 0]], [[2, 1]])
    for unbroken, restored in (first["own_generator"], second["own_generator"]):
        assert unbroken == restored
    assert first["own_generator"] != second["own_generator"]

    states = [torch.load(tmp_path / f"{rank}.pt") for rank in "01"]
    with pytest.raises(ad.StateError, match="on 2 ranks, and now there are 1"):
        DataLoader(counted).load_state_dict(states[0])
    (loader := DataLoader(counted)).load_state_dict(states)
    seen = [each for batch in first["first_half"] + second["first_half"] for each in batch["id"]]
    assert sorted(seen + [int(each) for batch in loader for each in batch["id"]]) == list(range(N))
