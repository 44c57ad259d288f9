"""The sources that users really pass, over several epochs, with a save and a restore."""

import io
import itertools
import tarfile

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
import webdataset
from helpers import LAZY, run_program, stored
from PIL import Image
from torch.utils import data

import asyncdata as ad

COUNT = 30


def table():
    return datasets.Dataset.from_dict({"x": range(COUNT)})


def stream():
    return table().to_iterable_dataset(num_shards=3)


def rows():
    return ({"x": x} for x in range(COUNT))


def shuffled_frame():
    return pd.DataFrame({"x": range(COUNT)}).sample(frac=1, random_state=0)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(torch.arange(COUNT))


class Cyclic(data.Dataset):
    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return index % COUNT


def shards(**options):
    with tarfile.open("shard.tar", "w") as tar:
        for x in range(COUNT):
            member = tarfile.TarInfo(f"{x}.cls")
            member.size = len(text := str(x).encode())
            tar.addfile(member, io.BytesIO(text))
    return webdataset.WebDataset("shard.tar", shardshuffle=False, **options).decode()


def number(element):
    if isinstance(element, dict):
        return number(element["x" if "x" in element else "cls"])
    return number(element[0]) if isinstance(element, tuple | list) else int(element)


ITERABLES = {
    "hf table": table,
    "hf stream": stream,
    "hf stream, mapped": lambda: stream().map(lambda batch: batch, batched=True, batch_size=4),
    "hf stream, filtered": lambda: stream().filter(lambda _: True),
    "hf stream, as torch": lambda: stream().with_format("torch"),
    "hf stream, shuffled": lambda: stream().shuffle(seed=0, buffer_size=8),
    "hf stream, shuffled and mapped": lambda: stream().shuffle(seed=0, buffer_size=8).map(dict),
    "hf stream of a generator": lambda: datasets.IterableDataset.from_generator(rows),
    "hf streams, interleaved": lambda: datasets.interleave_datasets(
        [table().shard(2, at).to_iterable_dataset() for at in (0, 1)],
        stopping_strategy="all_exhausted_without_replacement",
    ),
    "torch iterable": Stream,
    "torch indexed": Cyclic,
    "torch loader": lambda: data.DataLoader(data.TensorDataset(torch.arange(COUNT))),
    "torch sampler": lambda: data.DistributedSampler(range(COUNT), 1, 0),
    "webdataset": shards,
    "pandas series": lambda: shuffled_frame()["x"],
    "pandas frame": shuffled_frame,
    "arrow table": lambda: pa.table({"x": range(COUNT)}),
}
INDEXED = {
    "hf table": lambda: table().shuffle(seed=0),
    "torch tensors": lambda: data.TensorDataset(torch.arange(COUNT)),
    "torch subset": lambda: data.Subset(Cyclic(), range(COUNT)[::-1]),
    "torch concatenation": lambda: data.ConcatDataset([range(9), range(9, COUNT)]),
    "pandas series": lambda: shuffled_frame()["x"],
    "pandas frame": shuffled_frame,
}
SOURCES = {
    **{name: lambda make=make: ad.from_iterable(make()) for name, make in ITERABLES.items()},
    **{f"{name} by index": lambda m=make: ad.from_source(m()) for name, make in INDEXED.items()},
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved_after(count, ds):
    with ds.open_sync() as it:
        return list(itertools.islice(it, count)), stored(it.state_dict())


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # webdataset leaves its files open.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("options", [LAZY, ad.Options()], ids=["lazy", "ahead"])
@pytest.mark.parametrize("stop", [0, 7, COUNT, COUNT + 7, 3 * COUNT])
@pytest.mark.parametrize("name", SOURCES)
def test_every_epoch_is_whole_after_a_restore(name, stop, options, caplog):
    def make():
        return SOURCES[name]().map(number).repeat(2).with_options(options)

    unbroken = list(make())
    assert sorted(unbroken) == sorted([*range(COUNT)] * 2)
    before, state = saved_after(stop, make())
    restored = make()
    assert before + list(restored.open_sync(state)) == unbroken
    assert [list(restored), list(restored)] == [unbroken, unbroken]
    assert not [each for each in caplog.records if each.name == "asyncdata"]


def test_a_stream_is_restored_twice_with_nothing_read_between():
    source = stream()
    ds = ad.from_iterable(source).map(number).with_options(LAZY)
    list(ds)
    with ds.open_sync(saved_after(7, ds)[1]) as it:
        state = it.state_dict()
    assert list(ds.open_sync(state)) == list(range(7, COUNT))
    assert len(list(source)) == COUNT


def test_a_stream_goes_on_in_its_own_epoch():
    source = stream()
    source.set_epoch(3)
    unbroken = list(source)
    before, state = saved_after(7, ad.from_iterable(source).with_options(LAZY))
    assert before + list(ad.from_iterable(stream()).open_sync(state)) == unbroken


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: data.RandomSampler(range(COUNT)),
        lambda: data.WeightedRandomSampler([1] * COUNT, COUNT),
        lambda: data.BatchSampler(data.RandomSampler(range(COUNT)), 1, False),
        lambda: data.DataLoader(data.TensorDataset(torch.arange(COUNT)), shuffle=True),
        lambda: stream().shuffle(buffer_size=20),
        lambda: shards().shuffle(100),
    ],
    ids=["random", "weighted", "batches", "loader", "hf stream", "webdataset"],
)
def test_a_source_that_draws_anew_is_refused_unless_told_to_go_on(make):
    _, state = saved_after(12, ad.from_iterable(make()).with_options(LAZY))
    with pytest.raises(ad.StateError, match="check_replay=False"):
        list(ad.from_iterable(make()).open_sync(state))
    unchecked = ad.from_iterable(make()).with_options(ad.Options(check_replay=False))
    assert len(list(unchecked.open_sync(state))) == COUNT - 12


@pytest.mark.parametrize(
    "make", [shuffled_frame, ITERABLES["arrow table"]], ids=["pandas", "arrow"]
)
def test_a_table_from_an_interleave_function_gives_its_rows(make):
    assert sorted(ad.range(1).flat_map(lambda _: make()).map(number)) == list(range(COUNT))


def test_a_refilled_tensor_is_warned_about(caplog):
    buffer = torch.zeros(2)
    list(ad.from_iterable(lambda: (buffer.fill_(x)[:] for x in range(9))))
    assert "Give a copy" in caplog.text


SEEDED_ON_IMPORT = """
import torch

torch.manual_seed(42)
generator = torch.Generator()

def draw(_):
    return torch.rand(1, dtype=torch.float64).item()

def draw_own(_):
    return torch.rand(1, generator=generator).item()

def dtype(_):
    return str(torch.tensor(0.5).dtype)
"""


def test_torchs_generators_and_settings_in_workers(tmp_path):
    (tmp_path / "users_data.py").write_text(SEEDED_ON_IMPORT)
    program = """
        import sys, torch, users_data, asyncdata as ad

        sys.stderr = sys.stdout
        ds = ad.range(60).map(users_data.draw, concurrency=2, executor="process")
        print(len({*ds, *ds}))
        torch.set_default_dtype(torch.float64)
        print(*ad.range(1).map(users_data.dtype, executor="process"))
        list(ad.range(1).map(users_data.draw_own, executor="process"))
    """
    count, dtype, warning = run_program(program).splitlines()
    assert (count, dtype) == ("120", "torch.float64") and "generator generator, so" in warning


def test_a_plain_for_works_under_trio_and_async_for_says_so():
    program = """
        import anyio, trio, asyncdata as ad

        async def main():
            print(list(ad.range(3).interleave(lambda x: [x], concurrency=2).background()))
            try:
                await ad.range(3).to_list()
            except RuntimeError as error:
                print(error)

        trio.run(main)
        anyio.run(main, backend="trio")
    """
    expected = ["[0, 1, 2]", "async for and await need asyncio. Under Trio, use a plain for"]
    assert run_program(program).splitlines() == expected * 2


def test_two_passes_over_one_stream_keep_their_own_positions():
    def parts():
        rows = datasets.Dataset.from_dict({"x": range(500)}).to_iterable_dataset()
        return ad.from_iterable(rows).map(lambda row: row["x"]).split([0.9, 0.1])

    train, test = parts()
    with train.with_options(LAZY).open_sync() as it:
        first = [next(it) for _ in range(10)]
        assert list(test)
        state = it.state_dict()
    assert first + list(parts()[0].open_sync(state)) == list(parts()[0])


def test_pictures_in_another_order_are_refused():
    def pictures(order):
        return ad.from_iterable(lambda: (Image.new("L", (2, 2), x) for x in order))

    with pictures(range(9)).open_sync() as it:
        next(it)
        state = it.state_dict()
    with pytest.raises(ad.StateError, match="other elements"):
        list(pictures(range(9)[::-1]).open_sync(state))


def test_the_table_of_a_hugging_face_dataset_gives_rows():
    assert list(ad.from_items(table().data)) == list(ad.from_source(table().data)) == list(table())


def test_a_row_of_a_tensor_is_pickled_without_the_rest(tmp_path):
    rows = ad.from_arrays(tensor := torch.arange(500_000.0).reshape(1000, 500))
    with rows.shuffle(50, seed=0).open_sync() as it:
        next(it)
        assert len(it.state_dict()["payload"]) < 200_000
    assert torch.equal(torch.stack(list(rows.take(9).cache(tmp_path))), tensor[:9])
    assert next(tmp_path.iterdir()).stat().st_size < 50_000
    sent = rows.take(1).map(
        lambda row: (row.untyped_storage().nbytes(), row[:1]), executor="process"
    )
    [(size, first)] = sent
    assert (size, first.untyped_storage().nbytes()) == (2000, 4)


def test_a_cache_follows_a_models_weights_and_a_tables_rows(tmp_path, caplog):
    model = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    for k, calls in ((2, 1), (2, 0), (3, 1)):
        model.weight.fill_(k)
        frame = pd.DataFrame({"k": [k]})
        source = ad.from_source(datasets.Dataset.from_dict({"x": [1.0]}))
        ds = source.map(lambda row, f=frame: model(torch.tensor([row["x"]])).item() + f.k[0])
        with ds.cache(tmp_path).open_sync() as it:
            assert (list(it), it.stats().stages[0].elements) == ([2 * k], calls)
    assert not caplog.messages
