"""A language model's feed: token lists from Parquet files, shuffled, packed and batched."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from asyncdata._base.extras import require
from asyncdata._cli.scenarios.scenario import Scenario, Settings
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.parquet import read_parquet

_FILES, _DOCUMENTS, _GROUP = 16, 2048, 256  # About 2 million tokens a file, and 1 MB a row group.
_VOCABULARY = 50_257


@cache
def _token_files() -> list[Path]:
    """Copies of one temporary file of random tokens, in documents of log-normal lengths."""
    import numpy as np

    pa, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    rng = np.random.default_rng(0)
    ends = (1 + rng.lognormal(6.5, 0.9, _DOCUMENTS).astype(int)).cumsum()
    ids = rng.integers(_VOCABULARY, size=ends[-1], dtype=np.int32)
    column = pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), ids)
    folder = tempfile.mkdtemp(prefix="asyncdata-bench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    files = [Path(folder, f"{at:02}.parquet") for at in range(_FILES)]
    parquet.write_table(pa.table({"tokens": column}), files[0], row_group_size=_GROUP)
    for file in files[1:]:
        shutil.copyfile(files[0], file)
    return files


def feed_tokens(settings: Settings) -> Dataset[Any]:
    documents = read_parquet(_token_files(), numpy=True).shuffle_blocks(seed=0).repeat()
    return documents.pack(settings.length).batch(settings.batch_size)


def scenarios() -> Iterator[Scenario]:
    yield Scenario("feed_tokens", feed_tokens, 8, 3000, 100, length=2048)
