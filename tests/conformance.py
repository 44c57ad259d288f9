"""Builds the pipelines of data/conformance.jsonl, whose answers are tf.data's (TensorFlow 2.22)."""

import itertools
import json

from helpers import DATA, plain
from named_functions import function

import asyncdata as ad
from asyncdata._elements.collate import collate

CASES = [json.loads(line) for line in (DATA / "conformance.jsonl").read_text().splitlines()]


def decode(value):
    if isinstance(value, dict):
        if "tuple" in value:
            return tuple(map(decode, value["tuple"]))
        return {key: decode(part) for key, part in value["dict"].items()}
    return value


def inner(spec):
    def run(x):
        length = spec["lengths"][x % len(spec["lengths"])]
        if length < 0:
            return ad.from_iterable(lambda: itertools.count(100 * x))
        return ad.range(100 * x, 100 * x + length)

    return run if spec["name"] == "run" else ad.from_arrays


def build(pipeline, **placement):
    """`placement` is the `executor` and `pure` of every map and filter."""
    ds = None
    for step in pipeline:
        ds = apply(ds, dict(step), placement)
    return ds


def apply(ds, step, placement):
    op = step.pop("op")
    if "num_parallel_calls" in step:
        step["concurrency"] = step.pop("num_parallel_calls")
    match op:
        case "range":
            return ad.range(**step)
        case "from_items":
            return ad.from_arrays(decode(step["items"]))
        case "map":
            return ds.map(function(step.pop("fn")), **step, **placement)
        case "filter":
            return ds.filter(function(step["pred"]), **placement)
        case "flat_map" | "interleave":
            return getattr(ds, op)(inner(step.pop("inner")), **step)
        case "concatenate":
            return ds.concatenate(build(step["other"], **placement))
        case "zip":
            return ad.zip(ds, *(build(other, **placement) for other in step["others"]))
        case "choose_from_datasets":
            datasets = [build(each, **placement) for each in step["datasets"]]
            stop = "first" if step["stop_on_empty_dataset"] else "all"
            return ad.choose_from(datasets, build(step["choices"], **placement), stop=stop)
        case "take_while":
            return ds.take_while(function(step["pred"]))
        case "scan":
            return ds.scan(step["initial_state"], function(step["fn"]))
        case "window":
            return ds.window(**step).map(collate)
        case "group_by_window":
            return ds.group_by_window(function(step["key"]), step["window_size"]).map(collate)
        case "padded_batch":
            length, value = step.pop("padded_length", None), step.pop("padding_value", 0)
            shapes = None if length is None else [length]
            return ds.padded_batch(**step, padded_shapes=shapes, padding_values=value)
        case "bucket_by_sequence_length":
            value = step.pop("padding_value", 0)
            return ds.bucket_by_sequence_length(length_of, **step, padding_values=value)
    return getattr(ds, op)(**step)


def length_of(element):
    return len(element["tokens"] if isinstance(element, dict) else element)


async def check(case, options=None, **placement):
    got, failed = [], False
    limit = 20 if case["cardinality"] == "infinite" else None
    try:
        ds = build(case["pipeline"], **placement).with_options(options or ad.Options())
        async with ds.open() as it:
            async for element in it:
                got.append(plain(element))
                if len(got) == limit:
                    break
    except (TypeError, ValueError):
        if "error" not in case:
            raise
        failed = True
    if "error" not in case:
        expected = [decode(value) for value in case["expected"]]
        assert (got if case.get("ordered", True) else sorted(got)) == expected
    elif case["id"] not in ACCEPTED:
        assert failed
        assert got == [decode(value) for value in case.get("before_error", [])][: len(got)]


# tf.data refuses these: `concatenate` of unlike structures, and `concurrency` above the cycle.
ACCEPTED = {"edge-082", "edge-192"}
