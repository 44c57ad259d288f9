"""No operator changes a value of torch, pandas, transformers or JAX."""

import exactness
import jax
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from exactness import BIG, EDGES, MAPPINGS, ODD, Fields, columns, exact, lists
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BatchEncoding, BatchFeature, PreTrainedTokenizerFast
from transformers.modeling_outputs import BaseModelOutput

import asyncdata as ad

INTEGERS = [torch.uint8, torch.int8, torch.int32, torch.int64, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e5m2]
EXTENDED = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4]
COLUMNS = [
    ("int64", [1, ODD]),
    ("uint64", [1, BIG]),
    ("float32", [0.5, np.nan]),
    ("Int64", [ODD, None]),
    ("UInt64", [BIG, None]),
    ("Float64", [0.5, None]),
    ("boolean", [True, None]),
    ("int64[pyarrow]", [ODD, None]),
    ("string", ["a", None]),
    (pd.CategoricalDtype([1, ODD]), [1, ODD, None]),
    ("datetime64[ns, Asia/Tokyo]", [pd.Timestamp("2020-01-01", tz="Asia/Tokyo")]),
    (object, [10**30, "a"]),
]


@st.composite
def tensors(draw, length):
    dtype = draw(st.sampled_from([*INTEGERS, *FLOATS, torch.bool, torch.complex64]))
    values = [0, 1, 0.1, -1000.5, np.nan]
    if dtype in INTEGERS:
        values = [x for x in EDGES if torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max]
    tensor = torch.tensor(draw(lists(st.sampled_from(values), length)), dtype=dtype)
    return tensor.requires_grad_(dtype == torch.float32 and draw(st.booleans()))


@st.composite
def series(draw, length):
    dtype, values = draw(st.sampled_from(COLUMNS))
    cells = np.array(draw(lists(st.sampled_from(values), length)), object)
    return pd.Series(cells, draw(st.permutations(range(length))), dtype)


def extended(length):
    values = lists(st.sampled_from([0, 1, -7, 3.5]), length).map(np.array)
    return st.builds(np.ndarray.astype, values, st.sampled_from(EXTENDED))


def sequences(length):
    return st.one_of(tensors(length), series(length), extended(length), exactness.sequences(length))


def alike(length):
    scalars = tensors(1).map(lambda tensor: tensor[0]) | exactness.numbers
    return columns(tensors(length), lists(tensors(2), length), sequences(length), scalars)


lengths = st.integers(0, 3)
mappings = st.sampled_from([*MAPPINGS, BatchEncoding, BatchFeature])
ragged = columns(lengths.flatmap(tensors), lengths.flatmap(sequences))


@given(lengths.flatmap(alike), mappings)
def test_batches_and_their_rows_are_exact(column, mapping):
    exactness.check_batch(column, mapping)


@given(ragged, st.sampled_from([None, 0, -100, 0.5, 2**40, ODD]))
def test_padding_is_exact(column, value):
    exactness.check_padding(column, value)


@given(ragged)
def test_packing_is_exact(column):
    exactness.check_pack(column)


@given(lengths.flatmap(lambda n: sequences(n) | lists(tensors(2), n)))
def test_sources_are_exact(sequence):
    exactness.check_sources(sequence)


@given(lengths.flatmap(alike), mappings)
def test_caches_are_exact(column, mapping):
    exactness.check_caches(column, mapping)


@given(lengths.flatmap(sequences) | exactness.scalars, mappings)
def test_transfers_are_exact(value, mapping):
    element = mapping({"x": value})
    ds = ad.from_items([element])
    for got in exactness.result_of(ds.to_torch()) or ():
        assert (type(got), exact(got)) == (type(element), exact(element))
    jax.config.update("jax_enable_x64", True)
    try:
        for got in exactness.result_of(ds.to_jax()) or ():
            assert (type(got), exact(got)) == (dict, exact(element))
    finally:
        jax.config.update("jax_enable_x64", False)


def batch_of(*items):
    [batch] = ad.from_items(items).batch(len(items))
    return batch


def padded(*items, value=None):
    [batch] = ad.from_items([{"x": x} for x in items]).padded_batch(9, padding_values=value)
    return batch["x"]


def test_padded_tensors_are_promoted_as_by_batch():
    floats = torch.tensor([0.5, 1.5, 2.9])
    batch = padded(torch.tensor([1, 2]), floats)
    assert (batch.dtype, batch.tolist()) == (torch.float32, [[1, 2, 0], floats.tolist()])
    rows = torch.tensor([2**24 + 1]), torch.tensor([0.5])
    assert padded(*rows).dtype == batch_of(*rows).dtype == torch.float64
    rows = torch.tensor([255], dtype=torch.uint8), torch.tensor([-1], dtype=torch.int8)
    assert padded(*rows).tolist() == batch_of(*rows).tolist() == [[255], [-1]]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.uint8, -100),
        (torch.bool, -100),
        (torch.int64, 0.5),
        (torch.int64, np.nan),
        (torch.float16, 1e10),
        (torch.float32, np.ma.masked),
    ],
)
def test_a_padding_value_that_a_tensor_would_change_is_refused(dtype, value):
    with pytest.raises(ValueError, match=r"field \['x'\].*does not fit"):
        padded(torch.ones(1, dtype=dtype), torch.ones(2, dtype=dtype), value=value)


def test_padding_keeps_a_tensors_class_device_and_gradient():
    class Marked(torch.Tensor):
        pass

    assert type(padded(torch.ones(1).as_subclass(Marked), [])) is Marked
    assert padded(torch.ones(1, device="meta"), torch.ones(2, device="meta")).is_meta
    row = torch.ones(1, requires_grad=True)
    batch = padded(row, torch.ones(2), value=0.1)
    batch.sum().backward()
    assert (row.grad.tolist(), batch[0, 1].item()) == ([1], np.float32(0.1))


def test_tensors_on_two_devices_are_an_error_that_names_the_field():
    with pytest.raises(RuntimeError, match=r"field \['x'\].*device"):
        batch_of({"x": torch.ones(1)}, {"x": torch.ones(1, device="meta")})


def test_a_list_of_tensors_becomes_a_tensor():
    pair = [torch.zeros(3), torch.ones(3)]
    assert batch_of(pair, pair).equal(torch.stack([torch.stack(pair)] * 2))
    assert padded(pair, pair[1:]).sum(2).tolist() == [[0, 3], [3, 0]]
    for label in (1, torch.tensor(1)):
        with pytest.raises(ValueError, match="Use a tuple"):
            batch_of([torch.ones(2, 2), label], [torch.ones(2, 2), label])


@pytest.fixture
def tokenizer():
    words = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words)


def test_a_tokenizers_output_keeps_its_type(tokenizer):
    ds = ad.from_items(["a b", "b a"]).map(tokenizer)
    for batches in (ds.batch(2), ds.padded_batch(2), ds.cache().batch(1).rebatch(2)):
        [batch] = batches.to_torch()
        assert type(batch) is BatchEncoding
        assert batch.to("cpu").input_ids.tolist() == [[1, 2], [2, 1]]
        assert batch.encodings is None
    assert [type(batch) for batch in ds.batch(2).to_jax()] == [dict]


def test_encodings_stay_only_with_the_rows_that_they_describe(tokenizer):
    ds = ad.from_items([tokenizer(["a b", "b a"], return_tensors="np")])
    assert [batch.tokens(1) for batch in ds.cache().repeat(2).to_torch()] == [["b", "a"]] * 2
    assert [row.encodings for row in ds.unbatch()] == [None, None]


def test_a_models_output_keeps_its_type():
    ds = ad.from_items([BaseModelOutput(last_hidden_state=np.ones(2))]).cache().repeat(2)
    [batch] = ds.batch(2).to_torch()
    assert type(batch) is BaseModelOutput
    assert batch.last_hidden_state is batch[0] and batch[0].equal(torch.ones(2, 2).double())


def test_a_shuffled_series_is_read_by_position():
    shuffled = pd.Series([10, 20, 30, 40]).iloc[[2, 0, 3, 1]]
    for source in (ad.from_source, ad.from_items, ad.from_arrays):
        assert list(source(shuffled)) == [30, 10, 40, 20]
    assert batch_of(shuffled[:2], shuffled[2:]).tolist() == [[30, 10], [40, 20]]


def test_the_rows_of_a_frame():
    frame = pd.DataFrame({"id": [ODD, 2], "score": [0.5, 1.5]}, index=[1, 0])
    rows = [{"id": ODD, "score": 0.5}, {"id": 2, "score": 1.5}]
    for ds in (ad.from_source(frame), ad.from_items(frame), ad.from_items([frame]).unbatch()):
        assert list(ds) == rows
    assert exact(list(ad.from_items([frame]).rebatch(2))) == [frame.to_dict("list")]
    assert exact(list(ad.from_arrays(frame))) == [[ODD, 0.5], [2, 1.5]]
    assert next(iter(ad.from_arrays(frame[1:]))).dtype == np.float64


@pytest.mark.parametrize(
    ("make", "inside"),
    [
        (lambda: pd.Series([0]), lambda x: x),
        (lambda: pd.Series([[0]]), lambda x: x[0]),
        (lambda: pd.DataFrame({"a": [1], "b": [[0]]}), lambda x: x.b[0]),
        (lambda: torch.nn.Parameter(torch.zeros(1), False), lambda x: x),
        (lambda: BatchEncoding({"ids": [0]}), lambda x: x.ids),
        (lambda: BatchFeature({"ids": [0]}), lambda x: x.ids),
        (lambda: BaseModelOutput(torch.zeros(1)), lambda x: x.last_hidden_state),
    ],
)
def test_working_in_place_leaves_the_next_epoch_alone(make, inside):
    def add_one(element):
        inside(element)[0] += 1
        return type(element), int(inside(element)[0])

    assert list(ad.from_items([make()]).cache().map(add_one).repeat(3)) == [(type(make()), 1)] * 3


def test_a_model_or_a_tokenizer_in_an_element_is_not_copied(tokenizer):
    tools = [torch.nn.Linear(1, 1), tokenizer, tokenizer.backend_tokenizer, jax.numpy.ones(1)]
    *_, replayed = ad.from_items([tools]).cache().repeat(2)
    assert list(map(id, replayed)) == list(map(id, tools))


@pytest.mark.parametrize("transfer", [ad.Dataset.to_torch, ad.Dataset.to_jax])
def test_a_transfer_refuses_to_lose_a_mask(transfer):
    [got] = transfer(ad.from_items([np.ma.array([1.0, 2.0], mask=False)]))
    assert got.tolist() == [1, 2]
    for value in (np.ma.masked_equal([1, 2], 2), np.ma.masked, [np.ma.masked]):
        with pytest.raises(ValueError, match=r"field \['x'\] would lose its mask"):
            list(transfer(ad.from_items([Fields(x=value)])))


def test_to_jax_rounds_floats_but_lets_none_overflow():
    [got] = ad.from_items([np.array([0.1, np.inf])]).to_jax()
    assert got.tolist() == [np.float32(0.1), np.inf]
    for value in (1e300, complex(np.inf, 1e300)):
        with pytest.raises(OverflowError, match=r"field \['x'\].*jax_enable_x64"):
            list(ad.from_items([{"x": np.array([value])}]).to_jax())


def test_a_disk_cache_keeps_bfloat16_in_a_record(tmp_path):
    record = np.ones(1, [("x", ml_dtypes.bfloat16)])
    *_, got = ad.from_items([record]).cache(tmp_path).repeat(2)
    assert got["x"].tolist() == [1]


def test_pack_and_batch_by_size_take_a_tokenizers_output(tokenizer):
    first, second = tokenizer("a b"), tokenizer("b")
    as_tensors = BatchEncoding({name: torch.tensor(ids) for name, ids in second.items()})
    [row] = ad.from_items([first, as_tensors]).pack(4, padding_value={"input_ids": 9})
    assert list(row) == [*first, "segment_ids", "positions"]
    assert row["input_ids"].tolist() == [1, 2, 2, 9]
    assert row["attention_mask"].tolist() == [1, 1, 1, 0]
    [batch] = ad.from_items([first, second]).batch_by_size(4, size=lambda x: len(x.input_ids))
    assert batch.input_ids.tolist() == [[1, 2], [2, 0]]
    with pytest.raises(ValueError, match=r"\['input_ids'\].*shape \(1, 2\)"):
        list(ad.from_items([tokenizer("a b", return_tensors="pt")]).pack(4))
