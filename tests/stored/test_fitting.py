"""A state never fits another pipeline, or other data."""

import shutil

import numpy as np
import pytest
from helpers import LAZY, outcomes, stored

import asyncdata as ad

pytestmark = pytest.mark.one_loop


async def state_after(ds, count=1):
    async with ds.open() as it:
        await outcomes(it, count)
        return stored(await it.state_dict())


def lay_out(folder, word, count=3, lines=2000):
    folder.mkdir()
    for at in range(count):
        (folder / f"{at:04}.txt").write_text("".join(f"{word} {at} {x}\n" for x in range(lines)))
    return folder / "*"


def change_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


READERS = [
    ad.read_text,
    lambda files: ad.list_files(files).interleave(ad.read_text, 1),
    lambda files: ad.read_files(files).global_shuffle(seed=0),
    lambda files: ad.range(5).concatenate(ad.read_text(files)),
]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("count", [3, 100])
async def test_other_files_are_refused_and_a_copy_is_not(tmp_path, read, count):
    train, val = (lay_out(tmp_path / word, word, count, 500) for word in ("train", "valid"))
    state = await state_after(ds := read(train))
    copy = shutil.copytree(train.parent, tmp_path / "copy", copy_function=shutil.copyfile) / "*"
    assert len(await outcomes(read(copy).open(state))) == len(await outcomes(ds.open(state))) > 1
    change_a_byte(train.parent / "0002.txt")
    for other in (read(val), read(train), ds):
        with pytest.raises(ad.StateError, match="has changed"):
            await anext(other.open(state))


async def test_a_file_of_another_size_is_noticed_in_any_list(tmp_path):
    files = lay_out(tmp_path / "data", "x", 1000, 1)
    state = await state_after(ad.read_text(files))
    (files.parent / "0777.txt").write_text("longer than it was")
    assert await outcomes(ad.read_text(files).open(state)) == ["StateError"]


async def test_an_edit_in_the_middle_of_the_open_file_is_noticed(tmp_path):
    path = lay_out(tmp_path / "data", "x", 1, 200_000).with_name("0000.txt")
    ds = ad.from_items([str(path)]).flat_map(ad.read_text).ignore_errors()
    state = await state_after(ds)
    change_a_byte(path)
    assert await outcomes(ds.open(state)) == ["StateError"]


ROWS = ad.from_items([[1], [2, 3], [4]])
RECORDS = ad.from_items([ad.encode_example({"x": 1, "y": 2})] * 3)


def parsed(parse, key, **arguments):
    return RECORDS.map(parse({key: ad.FixedLenFeature([], "int64", **arguments)}))


@pytest.mark.parametrize(
    "pair",
    [
        [ROWS.padded_batch(2, padding_values=value) for value in (0, -1)],
        [ROWS.padded_batch(2, padding_values=value) for value in (float("nan"), np.float32(0))],
        [ROWS.padded_batch(2, padded_shapes=shape) for shape in ([3], [4])],
        [ROWS.bucket_by_sequence_length(len, [2], [1, 1], padding_values=v) for v in (0, 1)],
        [ROWS.pad_to(5, value) for value in (None, 0)],
        [ROWS.pad_to(5, {"x": array}) for array in (np.zeros(2), np.ones(2))],
        [parsed(ad.parse_example, key) for key in "xy"],
        [parsed(ad.parse_example, "z", default=value) for value in (0, 1)],
        [parsed(ad.parse_sequence_example, key) for key in "xy"],
        [ad.from_arrays(np.zeros(shape)) for shape in ((4, 2), (4, 3))],
        [ad.from_arrays({"x": np.zeros(shape)}) for shape in (4, (4, 1))],
    ],
)
async def test_other_arguments_are_refused(pair):
    state = await state_after(pair[0])
    assert await outcomes(pair[0].open(state)) is not None
    with pytest.raises(ad.StateError, match="another pipeline.*differ in"):
        pair[1].open(state)


class Counter:
    at = 0

    def __iter__(self):
        while self.at < 50:
            self.at += 1
            yield self.at

    def state_dict(self):
        return self.at

    def load_state_dict(self, state):
        self.at = state


RUNS = {
    "addressed": lambda steps: ad.range(50).global_shuffle(seed=0).batch(2).take(steps),
    "looked up": lambda steps: ad.from_source(range(50)).shuffle(5, seed=0).take(steps),
    "moved": lambda steps: ad.range(50).filter(bool).map(str, pure=True).background().take(steps),
    "own state": lambda steps: ad.from_iterable(Counter()).prefetch(3).batch(2).take(steps),
    "then a map": lambda steps: ad.range(50).filter(bool).take(steps).map(str, concurrency=2),
    "large": lambda steps: (
        (ad.range(50).map(lambda x: np.full(10**5, x)).shuffle(3, seed=0).batch(2).prefetch(2))
        .map(np.sum)
        .take(steps)
    ),
}


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("count", [0, 3, 6, 7])
async def test_a_run_can_be_extended(name, count):
    make = RUNS[name]
    state = await state_after(make(6), count)
    assert await outcomes(make(20).open(state)) == (await outcomes(make(20)))[min(count, 6) :]
    assert await outcomes(make(6).open(state)) == (await outcomes(make(6)))[count:]
    with pytest.raises(ad.StateError, match="take.6.*take.5"):
        make(5).open(state)


async def test_only_a_final_take_can_be_raised():
    with pytest.raises(ad.StateError, match="take.4.*take.9"):
        ad.range(9).take(9).batch(3).open(await state_after(ad.range(9).take(4).batch(3)))


async def test_a_finished_take_of_a_one_shot_iterator_is_saved_but_cannot_be_raised():
    def make(steps):
        return ad.from_iterable(iter(range(9))).take(steps).with_options(LAZY)

    state = await state_after(make(2), 3)
    assert await outcomes(make(2).open(state)) == []
    with pytest.raises(ad.StateError, match="larger take"):
        make(4).open(state)
