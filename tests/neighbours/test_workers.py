"""Worker processes with real torch, Hugging Face and pandas objects."""

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import mapped_from

import asyncdata as ad
from asyncdata._calls.getitems import has_getitems
from asyncdata._calls.processes.sharing import pickled

ROWS = 50_000


@pytest.fixture(scope="module")
def pool():
    with ad.ProcessPool() as pool:
        yield pool


def in_worker(fn, pool):
    [result] = ad.range(1).map(lambda _: fn(), executor=pool)
    return result


def tensors():
    numbers = torch.arange(3 * 200 * 200).reshape(3, 200, 200)
    kinds = (
        torch.bool,
        torch.uint16,
        torch.float16,
        torch.bfloat16,
        torch.float8_e5m2,
        torch.cfloat,
    )
    made = [(numbers % 7).to(kind) for kind in kinds]
    made += [numbers.permute(2, 0, 1), numbers[:, ::3, 5], numbers[1, 1, 1], numbers[:0]]
    made += [numbers[0, 0].expand(9, 200), made[3].permute(1, 2, 0), (numbers * 1j).conj()]
    return [*made, numbers.float().requires_grad_(), torch.nn.Parameter(numbers.float())]


def test_tensors_cross_unchanged_both_ways(pool):
    held = tensors()
    for there, here in zip(in_worker(lambda: held, pool), held, strict=True):
        assert (type(there), there.dtype, there.shape) == (type(here), here.dtype, here.shape)
        assert there.requires_grad == here.requires_grad and there.tolist() == here.tolist()


def test_large_tensors_are_batched_and_writable(pool):
    def image(x):
        return torch.full((100, 100, 3), x).permute(2, 0, 1), np.full(10_000, x)

    batches = list(ad.range(40).map(image, concurrency=1, executor=pool).batch(4))
    for images, _ in batches:
        images += 1
    assert [int(each.min()) for images, _ in batches for each in images] == list(range(1, 41))


def test_a_tensor_dataset_is_shared_and_its_changes_are_seen(pool):
    source, where = torch.utils.data.TensorDataset(torch.zeros(ROWS, 4)), mapped_from()
    assert "memfd" in in_worker(lambda: where(source.tensors[0].data_ptr()), pool)
    ds = ad.from_source(source, executor=pool).skip(ROWS - 1)
    for value in (1, 2):
        source.tensors[0][-1, 0] = value
        assert [row.tolist() for (row,) in ds] == [[value, 0, 0, 0]]


def test_a_tensor_from_a_mapped_checkpoint_is_not_copied(pool, tmp_path):
    torch.save(torch.arange(ROWS), tmp_path / "t.pt")
    tensor, where = torch.load(tmp_path / "t.pt", mmap=True), mapped_from()
    got = in_worker(lambda: (where(tensor.data_ptr()), int(tensor[-1])), pool)
    assert got == (str(tmp_path / "t.pt"), ROWS - 1)


def test_a_data_frame_is_shared(pool):
    numbers = np.arange(ROWS)
    frame = pd.DataFrame({"x": numbers, "y": numbers / 2, "text": numbers.astype(str)})
    frame["day"] = pd.to_datetime(numbers, unit="s")
    assert len(pickled(frame).data) < 5000 and pickled(frame) == pickled(frame)
    last = list(ad.from_source(frame).skip(ROWS - 2))
    assert list(ad.from_source(frame, executor=pool).skip(ROWS - 2)) == last


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_hugging_face_dataset_is_shared_and_read_in_batches(pool, tmp_path, on_disk):
    source = datasets.Dataset.from_dict({"x": range(ROWS), "text": list(map(str, range(ROWS)))})
    if on_disk:
        source.save_to_disk(tmp_path)
        source = datasets.load_from_disk(tmp_path)
    assert len(pickled(source).data) < 20_000 and pickled(source) == pickled(source)
    assert has_getitems(source) and has_getitems(torch.utils.data.Subset(source, [0]))
    for executor in ("auto", pool):
        assert list(ad.from_source(source, executor=executor)) == source.to_list()


def test_a_hugging_face_transform_gets_one_row_at_a_time():
    source = datasets.Dataset.from_dict({"x": range(500)})
    source.set_transform(lambda rows: {"rows": [len(rows["x"])] * len(rows["x"])})
    for each in (source, torch.utils.data.Subset(source, range(500))):
        assert {int(n) for batch in ad.from_source(each).batch(50) for n in batch["rows"]} == {1}


def test_torch_draws_are_the_same_for_any_workers(pool):
    class Augmented(torch.utils.data.Dataset):
        generator = torch.Generator()

        def __len__(self):
            return 8

        def __getitem__(self, _):
            return torch.rand(()).item(), torch.rand((), generator=self.generator).item()

    one, two = (
        list(ad.from_source(Augmented(), seed=1, concurrency=n, executor=pool)) for n in (1, 2)
    )
    assert one == two and len({draw for row in one for draw in row}) == 16


def test_torch_is_seeded_in_the_call_that_imports_it(pool):
    def draw(_):
        import torch

        return torch.rand(()).item()

    in_worker(torch.get_num_threads, pool)
    fresh, warm = (list(ad.range(2).map(draw, seed=1, executor=e)) for e in ("auto", pool))
    assert fresh == warm
