"""`read_tfds`: a dataset that TensorFlow Datasets has prepared."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any, cast

from asyncdata._base import checks
from asyncdata._base.checks import AUTOTUNE
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_items
from asyncdata._formats.format import StorageOptions
from asyncdata._formats.tfds import directory, features
from asyncdata._formats.tfds.config import Default, ReadConfig
from asyncdata._formats.tfds.directory import Prepared
from asyncdata._formats.tfds.pieces import PieceReader, pieces_of
from asyncdata._formats.tfds.splits import Span, Split, checked_split, spans_of
from asyncdata._ops.interleave.node import Interleave
from asyncdata._plan.options import Options
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import joined

AUTOCACHE_BYTES = 250 << 20


def read_tfds(
    name: str,
    split: Split,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    shuffle_files: bool = False,
    read_config: ReadConfig | None = None,
    decode: bool = True,
    storage_options: StorageOptions = None,
) -> Dataset[Any]:
    """The examples of a prepared TFDS dataset, in TFDS's own order, as nests of arrays and bytes.

    `name` is like "digits" or "scenes/small:1.9.0", and `split` like "train[:80%]+test". This call
    blocks while it reads the dataset's description. With `decode=False`, images stay encoded and
    features of other types come as they are stored. Damage is a `DataLossError`, as in `read_tfrecord`.
    It streams, with a buffer for each open file, unless `try_autocache` keeps a split of up to 250 MB.

    >>> sorted(await ad.read_tfds("scenes/small:1.9.0", "train[:80%]").first())
    ['caption', 'id', 'meta', 'objects', 'photo']
    """
    storage = Storage(storage_options)
    config = checks.optional_instance("read_config", read_config, ReadConfig) or ReadConfig()
    config._check()
    checked_split(split)
    prepared = directory.find(checks.instance("name", name, str), data_dir, storage)
    checks.flag("shuffle_files", shuffle_files)
    checks.flag("decode", decode)
    return read_prepared(prepared, split, storage, config, shuffle_files, decode)


def read_prepared(
    prepared: Prepared,
    split: Split,
    storage: Storage,
    config: ReadConfig,
    shuffle_files: bool,
    decode: bool,
) -> Dataset[Any]:
    spans = spans_of(split, prepared.lengths)
    pieces = _pieces(spans, prepared, config)
    if not pieces:
        raise ValueError(f"split {split!r} holds no examples")
    files = from_items(pieces)
    if shuffle_files:
        reshuffle = config.shuffle_reshuffle_each_iteration is not False
        files = files.shuffle(
            len(pieces), seed=config.shuffle_seed, reshuffle_each_iteration=reshuffle
        )
    paths = tuple(joined(prepared.folder, file) for file, _, _ in pieces)
    records = files.interleave(
        PieceReader(prepared.folder, storage, paths),
        _cycle_length(prepared, config),
        config.interleave_block_length,
        concurrency=AUTOTUNE,
        name="read_tfds",
    )
    if config.input_context is None:
        count = sum(take for _, _, take in pieces)
        records = files._then(replace(cast(Interleave, records._node), count=count))
    if config.try_autocache and not shuffle_files and 0 < _size(spans, prepared) <= AUTOCACHE_BYTES:
        records = records.cache()
    decoder = _decoder(prepared, storage, decode)
    examples = records.map(decoder, concurrency=AUTOTUNE if decoder.has_images else None)
    if shuffle_files and config.shuffle_seed is None:
        examples = examples.with_options(Options(deterministic=False))
    return examples.with_options(config.options or Options())


def _pieces(
    spans: list[Span], prepared: Prepared, config: ReadConfig
) -> list[tuple[str, int, int]]:
    pieces = [piece for span in spans for piece in pieces_of(span, prepared)]
    sort = config.experimental_interleave_sort_fn
    arranged = sort(pieces) if sort and pieces else pieces
    try:
        found = [(piece["file"], piece["skip"], piece["take"]) for piece in arranged]
    except (TypeError, KeyError):
        raise TypeError(
            'experimental_interleave_sort_fn must return a list of {"file", "skip", "take"}'
        ) from None
    if (context := config.input_context) is None or not found:
        return found
    if len(found) < context.num_input_pipelines:
        raise ValueError(
            f"input_context has {context.num_input_pipelines} pipelines, but the split has only "
            f"{len(found)} files. Use even_splits"
        )
    return found[context.input_pipeline_id :: context.num_input_pipelines]


def _cycle_length(prepared: Prepared, config: ReadConfig) -> int:
    length = config.interleave_cycle_length
    if prepared.ordered and length != 1 and not isinstance(length, Default):
        raise ValueError(
            f"interleave_cycle_length must be 1, not {length}, for a dataset written with "
            "shuffling disabled"
        )
    return 1 if prepared.ordered else int(length)


def _size(spans: list[Span], prepared: Prepared) -> float:
    return sum(
        prepared.nbytes[span.split] * (span.stop - span.start) / sum(prepared.lengths[span.split])
        for span in spans
        if span.stop > span.start
    )


def _decoder(prepared: Prepared, storage: Storage, decode: bool) -> features.Decoder:
    spec = directory.read_json(joined(prepared.folder, "features.json"), storage)
    if spec is None and decode:
        raise ValueError(
            "the dataset has no features.json, so it cannot be decoded: pass decode=False"
        )
    return features.Decoder(features.plan(spec or {}, decode))
