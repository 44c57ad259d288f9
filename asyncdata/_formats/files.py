"""`list_files`."""

from __future__ import annotations

from dataclasses import dataclass

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.records import describe_files
from asyncdata._ops.indexed import Items
from asyncdata._runtime import checks
from asyncdata._storage.paths import Paths, as_patterns, match


@dataclass(frozen=True, slots=True, eq=False)
class FileList(Items):
    kind = "list_files"

    @property
    def signature(self) -> str:
        return f"{self.kind}({describe_files(self.items)})"


def list_files(paths: Paths, *, shuffle: bool = False, seed: int | None = None) -> Dataset[str]:
    """The files that paths or globs name, as sorted strings. A pattern with no match is an error.

    `**` crosses folders. With `shuffle`, each epoch has another order.
    """
    checks.optional_integer("seed", seed)
    files = sorted({file for pattern in as_patterns(paths) for file in match(pattern)})
    listed: Dataset[str] = Dataset(FileList(tuple(files)))
    return listed.shuffle(len(files), seed=seed) if checks.flag("shuffle", shuffle) else listed
