"""How many elements a job will have, for its progress bar."""

from __future__ import annotations

import os
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.blocks.node import ReadBlocks
from asyncdata._formats.file_lists import ReadsFiles
from asyncdata._formats.parquet import Parquet
from asyncdata._formats.parquet.summary import FooterFormat
from asyncdata._formats.records import ReadRecords
from asyncdata._ops.batch import Batch
from asyncdata._ops.shuffle import Shuffle
from asyncdata._ops.take import Take
from asyncdata._ops.unbatch import Unbatch
from asyncdata._plan.node import Node


async def total_of(node: Node, unbatched: bool = False) -> int | None:
    """None if it cannot be told cheaply. It assumes that a batch keeps its length until `unbatch`."""
    if not unbatched and isinstance(count := node.cardinality(), int):
        return count
    if isinstance(node, ReadsFiles):
        return None if unbatched else await _records_in(node)
    if isinstance(node, Unbatch | Batch):
        paired = unbatched == isinstance(node, Batch)
        return await total_of(node.input, not unbatched) if paired else None
    if isinstance(node, Take) and node.count >= 0:
        total = None if unbatched else await total_of(node.input)
        return None if total is None else min(total, node.count)
    if node.remote_plan is not None:
        return None if unbatched else await _total_of_workers(node, node.remote_plan)
    if node.inputs_per_output == 1 or isinstance(node, Shuffle):
        return await total_of(node.inputs[0], unbatched)
    return None


async def _total_of_workers(node: Any, plan: Node) -> int | None:
    """Each worker has its own `take` count and last short batch."""
    per_worker = any(isinstance(each, Take | Batch) for each in plan.walk())
    return None if per_worker or node.sharding == "off" else await total_of(plan)


async def _records_in(node: ReadsFiles) -> int | None:
    if isinstance(node, ReadBlocks) and node.part is not None:
        return None
    if isinstance(node.format, Parquet) and not node.format.filters:
        footers: Dataset[Any] = Dataset(ReadRecords(node.files, FooterFormat(), node.storage))
        files = footers.ignore_errors()
        return await files.reduce(0, lambda total, file: total + file.rows)
    if node.format.reader == "read_records" or not all(map(os.path.isfile, node.files)):
        return None  # Counting would run the user's code, download the data or empty a pipe.
    records: Dataset[Any] = Dataset(ReadRecords(node.files, node.format, node.storage))
    runs = records.ignore_errors().batch(1000, collate=len)
    return await runs.reduce(0, lambda total, count: total + count)
