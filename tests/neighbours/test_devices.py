"""`make test-devices`: torch and JAX are too heavy for `make test`."""

import io
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import asyncdata as ad
from asyncdata._cli.main import main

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
