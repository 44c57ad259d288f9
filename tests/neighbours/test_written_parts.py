"""Parts take other libraries' values, and those libraries read them."""

import json

import datasets
import jax.numpy as jnp
import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import pytest
import torch
import webdataset
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletionMessage

from asyncdata._jobs.parts.jsonl import JsonlFormat, as_json
from asyncdata._jobs.parts.parquet import ParquetFormat
from asyncdata._jobs.parts.tar import TarFormat


def write(format, elements, folder, name="part"):
    with (path := folder / f"{name}.{format.extension}").open("wb") as file:
        part = format.open(file)
        assert part.add(elements, 1 << 60) == (len(elements), None)
        part.finish()
    return str(path)


def loaded(kind, paths, folder):
    read = {"json": datasets.Dataset.from_json, "parquet": datasets.Dataset.from_parquet}[kind]
    return read(paths, cache_dir=str(folder / "cache")).to_list()


@pytest.mark.parametrize("compression", [None, "gzip", "bz2"])
def test_jsonl_is_read_by_all(tmp_path, compression):
    rows = [
        {"id": 1, "text": "é\u2028\n😀", "score": 0.5, "tags": [1]},
        {"id": 2, "text": "b", "score": -1.25, "tags": [2, 3]},
    ]
    path = write(JsonlFormat(compression), rows, tmp_path)
    assert repr(pyarrow.json.read_json(path).to_pylist()) == repr(rows)
    assert repr(pd.read_json(path, lines=True).to_dict("records")) == repr(rows)
    assert repr(loaded("json", path, tmp_path)) == repr(rows)


def test_parquet_parts_are_read_as_one_table(tmp_path):
    (folder := tmp_path / "out").mkdir()
    format = ParquetFormat()
    rows = [{"a": 1, "b": None}, {"a": 0.5, "b": {"c": "x"}}, {"a": 2, "b": None}]
    paths = [write(format, rows[:2], folder, "0"), write(format, rows[2:], folder, "1")]
    assert pq.read_table(folder).to_pylist() == rows
    assert pd.read_parquet(folder).to_dict("records") == rows
    assert loaded("parquet", paths, tmp_path) == rows


def test_the_schema_of_hugging_face_features(tmp_path):
    features = {
        "label": datasets.ClassLabel(names=["a", "b"]),
        "x": datasets.Array2D((1, 2), "int8"),
    }
    schema = datasets.Features(features).arrow_schema
    rows = [{"label": 1, "x": [[1, 2]]}]
    (format := ParquetFormat(schema)).resume(ParquetFormat(schema).schema)
    assert loaded("parquet", write(format, rows, tmp_path), tmp_path) == rows


def test_tensors_and_pandas_values(tmp_path):
    row = {
        "matrix": torch.ones(1, 2, requires_grad=True),
        "half": torch.tensor([0.5], dtype=torch.bfloat16),
        "scalar": torch.tensor(3),
        "jax": jnp.array([0.5], jnp.bfloat16),
        "series": pd.Series([1, 2]).to_numpy(),
        "gaps": [1, pd.NA, pd.NaT],
    }
    expected = {
        "matrix": [[1.0, 1.0]],
        "half": [0.5],
        "scalar": 3,
        "jax": [0.5],
        "series": [1, 2],
        "gaps": [1, None, None],
    }
    assert json.loads(as_json(row)) == expected
    table = pq.read_table(write(ParquetFormat(), [row], tmp_path))
    assert table.to_pylist() == [expected]
    assert table["half"].type == table["jax"].type == pa.list_(pa.float32())


def test_the_nanoseconds_of_pandas(tmp_path):
    row = {"at": pd.Timestamp(1, tz="Asia/Tokyo"), "took": pd.Timedelta(1)}
    assert as_json(row) == '{"at":"1970-01-01T09:00:00.000000001+09:00","took":"PT0.000000001S"}'
    assert pq.read_table(write(ParquetFormat(), [row], tmp_path)).to_pylist() == [row]


def test_openai_models(tmp_path):
    answer = {
        "data": [{"embedding": [0.1, 0.2], "index": 0, "object": "embedding"}],
        "model": "m",
        "object": "list",
        "usage": {"prompt_tokens": 1, "total_tokens": 1},
    }
    model = CreateEmbeddingResponse.construct(**answer)
    assert json.loads(as_json(model)) == answer
    assert pq.read_table(write(ParquetFormat(), [model], tmp_path)).to_pylist() == [answer]
    message = ChatCompletionMessage.construct(role="assistant", content="a", reasoning="b")
    assert json.loads(as_json({"message": message}))["message"]["reasoning"] == "b"


@pytest.mark.parametrize("compression", [None, "gzip", "xz"])
def test_webdataset_reads_the_samples(tmp_path, compression):
    keys = ["a", "./b", "v1.0/c", "é" * 200, "a"]
    samples = [{"__key__": key, "seg.png": b"", "txt": key.encode()} for key in keys]
    path = write(TarFormat(compression), samples, tmp_path)
    with open(path, "rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": path, "stream": stream}])
        read = list(webdataset.tariterators.group_by_keys(files))
    assert [{name: each[name] for name in samples[0]} for each in read] == samples
