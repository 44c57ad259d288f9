import numpy as np
import pytest
from expected import as_json, load
from helpers import DATA, outcomes, plain
from hypothesis import given
from hypothesis import strategies as st

import asyncdata as ad

FILES = load("tfrecord")["files"]


def records_of(name):
    return list(ad.read_tfrecord(DATA / "tfrecord" / name))


@pytest.mark.parametrize("name", ["examples.tfrecord", "unusual_encodings.tfrecord"])
def test_parses_what_protobuf_parses_singly_and_in_batches(name):
    parse = ad.parse_example()
    for record, parsed in zip(records_of(name), FILES[name]["parsed"], strict=True):
        expected = {key: feature["values"] for key, feature in parsed.items()}
        assert as_json(parse(record)) == expected
        assert as_json(parse([record] * 40)) == {key: [row] * 40 for key, row in expected.items()}


VALUES = {
    "ints": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=3).map(
        lambda v: np.array(v, np.int64)
    ),
    "floats": st.lists(st.floats(width=32, allow_nan=False), max_size=40).map(np.float32),
    "text": st.lists(st.binary(max_size=200), max_size=2),
}
ANY_LENGTH = {
    "ints": ad.VarLenFeature("int64"),
    "floats": ad.VarLenFeature("float32"),
    "text": ad.VarLenFeature("bytes"),
}


@given(
    st.lists(st.fixed_dictionaries({}, optional=VALUES), min_size=1, max_size=4), st.integers(1, 20)
)
def test_a_batch_gives_back_what_was_encoded(examples, copies):
    examples *= copies
    parsed = ad.parse_example(ANY_LENGTH)(list(map(ad.encode_example, examples)))
    assert plain(parsed) == {key: [plain(e.get(key, [])) for e in examples] for key in VALUES}


def test_fixed_shapes_and_defaults():
    parse = ad.parse_example(
        {
            "label": ad.FixedLenFeature([], "int64"),
            "box": ad.FixedLenFeature([2, 2], "float32", default=0),
            "name": ad.FixedLenFeature([], "bytes", default="none"),
        }
    )
    records = [
        ad.encode_example({"label": True, "box": np.eye(2), "name": "é", "unused": 1}),
        ad.encode_example({"label": -3}),
    ]
    assert plain(parse(records[0])) == {"label": 1, "box": [[1, 0], [0, 1]], "name": "é".encode()}
    batch = parse(records * 10)
    assert (batch["box"].shape, batch["box"].dtype) == ((20, 2, 2), np.float32)
    assert (batch["label"][1], batch["box"][1].sum(), batch["name"][1]) == (-3, 0, b"none")
    assert all(parse(records[:1] * 40)[key].flags.writeable for key in ("label", "box"))


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({}, "missing in record 11"),
        ({"a": [1, 2]}, "2 values in record 11"),
        ({"a": 0.5}, "float32"),
    ],
)
def test_a_record_that_does_not_fit_is_named(example, message):
    records = [ad.encode_example({"a": 1})] * 11 + [ad.encode_example(example)]
    with pytest.raises(ValueError, match=message):
        ad.parse_example({"a": ad.FixedLenFeature([], "int64")})(records)


def test_values_never_slip_into_a_neighbouring_record():
    records = [ad.encode_example({"a": np.ones(count, int)}) for count in [2, 0] + [1] * 10]
    with pytest.raises(ValueError, match="2 values in record 0"):
        ad.parse_example({"a": ad.FixedLenFeature([], "int64")})(records)


def test_every_cut_of_a_record_in_a_batch_is_noticed():
    record = ad.encode_example({"a": [1, 300], "b": [0.5], "c": b"text"})
    for cut in range(1, len(record)):
        with pytest.raises(ad.DataLossError, match="record 5 of the batch"):
            ad.parse_example()([record] * 5 + [record[:cut]] + [record] * 40)


@pytest.mark.parametrize("value", [None, 2**63, [1, "a"], [[1], [1, 2]], {"b": 1}, 1j])
def test_what_an_example_cannot_hold_is_refused_by_key(value):
    with pytest.raises((TypeError, ValueError), match="feature 'a'"):
        ad.encode_example({"a": value})


async def test_a_bad_record_fails_its_own_batch_alone():
    records = [ad.encode_example({"x": i}) for i in range(4000)]
    records[3001] = b"\xff"
    ds = (
        ad.from_items(records)
        .batch(10)
        .map(ad.parse_example({"x": ad.FixedLenFeature([], "int64")}))
    )
    expected = [{"x": list(range(at, at + 10))} for at in range(0, 4000, 10)]
    assert await outcomes(ds) == [*expected[:300], "DataLossError", *expected[301:]]
