"""`to_torch` and `to_jax`, and the examples that use them."""

import io
import json
import pickle
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import torch

import asyncdata as ad
from asyncdata._cli.main import main
from asyncdata._ops.devices import ToTorch

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_to_torch_shares_memory_and_leaves_other_values():
    array = np.arange(6.0)
    element = {
        "x": array,
        "back": array[::-1],
        "fixed": np.frombuffer(b"ab", np.uint8),
        "rows": [array],
        "name": "a",
    }
    [got] = ad.from_items([element]).to_torch()
    assert got["x"].data_ptr() == got["rows"][0].data_ptr() == array.ctypes.data
    assert (got["back"].tolist(), got["fixed"].tolist(), got["name"]) == (
        [5, 4, 3, 2, 1, 0],
        [97, 98],
        "a",
    )


@pytest.mark.parametrize(("method", "kind"), [("to_torch", torch.Tensor), ("to_jax", jax.Array)])
def test_a_rollout_keeps_its_bound_on_the_way_to_a_device(method, kind):
    updates = 0
    ds = ad.range(40).rollout(lambda _: {"began": np.array([updates], np.int32)}, 4, max_lag=1)
    for batch in getattr(ds, method)().prefetch(8):
        assert all(isinstance(each["began"], kind) for each in batch)
        assert all(updates - each["began"].item() <= 1 for each in batch)
        updates += 1
    assert updates == 10


def test_tensors_are_batched_and_padded_as_tensors():
    ds = ad.range(1, 3).map(torch.ones)
    assert next(iter(ds.padded_batch(2))).tolist() == [[1, 0], [1, 1]]
    assert isinstance(next(iter(ds.batch(1))), torch.Tensor)


def test_to_jax_shares_aligned_memory_and_never_cuts_an_integer():
    memory = np.zeros(200, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][:64]
    [(got, name)] = ad.from_items([(aligned, "a")]).to_jax("cpu")
    assert isinstance(got, jax.Array) and name == "a"
    assert got.unsafe_buffer_pointer() == aligned.ctypes.data
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        list(ad.from_items([np.array([2**40])]).to_jax())


def test_a_missing_device_is_refused():
    with pytest.raises(ValueError, match="device"):
        ad.range(1).to_torch("cuda:99")
    with pytest.raises(ValueError, match="device"):
        ad.range(1).to_jax("abacus")
    with pytest.raises(ValueError, match="device"):
        ad.range(1).to_torch("xpu:99")
    with pytest.raises(TypeError, match="device"):
        ad.range(1).to_jax(0)


def test_bfloat16_and_mixed_lists_cross_both_ways():
    half = np.array([1.5, -2], jax.numpy.bfloat16)
    [[name, tensor]] = ad.from_items([["a", half]]).to_torch()
    assert (name, tensor.dtype, tensor.tolist()) == ("a", torch.bfloat16, [1.5, -2])
    for array in ad.from_items([half, tensor.requires_grad_()]).to_jax():
        assert isinstance(array, jax.Array) and array.dtype == half.dtype and (array == half).all()


def test_a_state_goes_through_torch_save():
    ds, file = ad.range(20).shuffle(5, seed=0).batch(2).to_torch().prefetch(), io.BytesIO()
    with ds.open_sync() as it:
        next(it)
        torch.save({"data": it.state_dict()}, file)
        rest = torch.cat(list(it))
    file.seek(0)
    assert torch.cat(list(ds.open_sync(torch.load(file, weights_only=True)["data"]))).equal(rest)


@needs_cuda
def test_cuda_batches_are_complete_while_a_step_runs():
    batches = ad.range(50).map(lambda x: np.full((512, 512), x, np.float32)).to_torch("cuda")
    means = [(batch @ torch.eye(512, device="cuda")).mean() for batch in batches]
    assert torch.stack(means).round().tolist() == list(range(50))


@needs_cuda
def test_cuda_batches_stay_intact_on_the_consumers_own_stream():
    batches = ad.range(50).map(lambda x: np.full((512, 512), x, np.float32)).to_torch("cuda")
    means = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in batches:
            torch.cuda._sleep(10**7)  # So the batch is dropped long before the GPU reads it.
            means.append(batch.mean())
        assert torch.stack(means).round().tolist() == list(range(50))


@needs_cuda
def test_cuda_memory_is_reused():
    size = 1 << 25
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for _ in ad.range(64).map(lambda _: np.zeros(size, np.uint8)).to_torch("cuda"):
        pass
    assert torch.cuda.memory_reserved() - before <= 8 * size


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it takes two GPUs")
def test_copying_to_the_second_gpu_leaves_the_first_alone():
    script = (
        "import asyncdata as ad, torch; list(ad.range(8).batch(2).to_torch('cuda:1'));"
        "print(torch._C._cuda_hasPrimaryContext(0))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_the_order_of_the_cuda_calls(monkeypatch):
    """Needs no GPU: it records the calls, and the meta device takes the tensors."""
    cuda, convert = mock.Mock(), ToTorch("meta")
    cuda.stream.return_value = nullcontext()
    for name in ("set_device", "Stream", "stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.Tensor, "copy_", cuda.copy)
    for _ in range(2):
        moved = convert._to_cuda({"x": np.ones(2), "y": [np.ones(3)], "name": "a"})
    assert (moved["x"].is_meta, moved["y"][0].shape, moved["name"]) == (True, (3,), "a")
    each = ["stream", "synchronize", "copy", "copy", "Stream().synchronize"]
    calls = [call[0] for call in cuda.mock_calls]
    assert calls == ["set_device", "Stream", *each, "set_device", *each]
    assert vars(pickle.loads(pickle.dumps(convert))) == {"device": torch.device("meta")}


ON_A_HOST = """
import json, sys
import jax
import asyncdata as ad

address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
mesh = jax.sharding.Mesh(jax.devices(), "data")
sharding = jax.NamedSharding(mesh, jax.P("data"))
batches = ad.range(4).shard(2, host).batch(2)
[local] = batches.to_jax("cpu")
found = [local.device.process_index]
for ds in (batches, batches.to_jax("cpu")):
    [whole] = ds.to_jax(sharding)
    [part] = whole.addressable_shards
    found.append([whole.shape[0], part.index[0].start, part.data.tolist()])
print(json.dumps(found))
"""


def test_on_two_hosts_each_batch_is_a_part_of_the_global_array():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-c", ON_A_HOST, address]
    hosts = [subprocess.Popen([*command, host], stdout=subprocess.PIPE) for host in "01"]
    try:
        found = [json.loads(host.communicate(timeout=100)[0].splitlines()[-1]) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
            host.communicate()
    assert found == [[0, *[[4, 0, [0, 2]]] * 2], [1, *[[4, 2, [1, 3]]] * 2]]


@pytest.mark.parametrize("name", ["digits", "packed_text", "fast_input_core_parallel"])
def test_the_xla_backend(name, capsys):
    assert main(["bench", name, "--backend", "x10", "--iterations", "2", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["exp_per_second"] > 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("backend", ["eager", "xla"])
def test_a_missing_gpu_is_one_line(backend, capsys):
    assert main(["bench", "digits", "--backend", backend, "--platform", "gpu"]) == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("name", ["train_torch.py", "train_jax.py"])
def test_the_example_learns(name):
    output = subprocess.check_output([sys.executable, EXAMPLES / name], text=True)
    assert float(output.split()[-1].rstrip("%")) >= 93
