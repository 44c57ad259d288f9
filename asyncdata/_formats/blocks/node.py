"""A file reader with its `shuffle_blocks` and `partition`, as one node."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from asyncdata._base.errors import AsyncDataError
from asyncdata._formats.file_lists import ReadsFiles
from asyncdata._plan.identity import entry_text, setting
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.randomness import UNSEEDED_BEFORE_SHARD, Seed

_UNSHUFFLED_BLOCK = 1 << 22


@plan_node
class ReadBlocks(ReadsFiles):
    kind = "read_blocks"
    seed: Seed | None = None  # None if it does not shuffle.
    window: int = 1
    block_bytes: int = _UNSHUFFLED_BLOCK
    part: tuple[int, int] | None = None  # The count and the index.
    deals_anew: bool = False  # Whether `partition` came after `shuffle_blocks`.
    _known: dict[str, str] = setting(default_factory=dict)

    @property
    def share(self) -> tuple[int, int] | None:
        return self.part

    def files_checksum(self, fresh: bool) -> None:
        """The stage checks the files itself, which also works inside lanes."""

    def outline(self) -> dict[str, Any]:
        shuffle = {"shuffle_blocks": (self.seed, self.window, self.block_bytes)}
        partition = {"partition": self.part, "dealt_anew": self.deals_anew}
        own = (shuffle if self.seed else {}) | (partition if self.part else {})
        return ReadsFiles.outline(self) | own

    @property
    def description(self) -> str:
        reader = {
            "stage": self.label,
            **ReadsFiles.outline(self),
            "format": [*self.format.arguments],
        }
        steps = [f"partition{self.part}"] if self.part else []
        if self.seed:
            shuffle = f"{self.seed}, window={self.window}, block_bytes={self.block_bytes}"
            steps.insert(0 if self.deals_anew else 1, f"shuffle_blocks({shuffle})")
        return ".".join([entry_text(reader), *steps]) + self._cost()

    def _cost(self) -> str:
        """It asks for the files' sizes, and says nothing if it cannot get them."""
        from asyncdata._formats.blocks.catalog import FileTable, group_starts
        from asyncdata._formats.blocks.dealing import Deal, files_to_open
        from asyncdata._storage.folders import BlockingFile, sized_files

        with suppress(OSError, ValueError, AsyncDataError):
            if self.part and (count := self.part[0]) > 1:
                entries = sized_files(self.files, self.storage, self.format.hidden)
                table, groups = FileTable(entries, self.format), {}
                for at in files_to_open(table.sizes, table.cuts, count):
                    file = BlockingFile(entries[at], self.storage)
                    groups[at] = group_starts(partial(table.format.footer, file))
                key = 0 if self.deals_anew else None
                deal = Deal(table.sizes, table.cuts, groups, count, key, self.dealt_bytes)
                return f": {cost_text(count, deal.cost())}"
        return ""

    @property
    def dealt_bytes(self) -> int:
        """The block size for dealing. A `shuffle_blocks` after `partition` must not change the parts."""
        return self.block_bytes if self.deals_anew else _UNSHUFFLED_BLOCK

    def partitioned(self, count: int, index: int) -> Node:
        if self.part is not None:
            raise ValueError("a reader takes one partition: multiply the counts, or use shard")
        if self.unseeded and count > 1:
            raise ValueError(UNSEEDED_BEFORE_SHARD.format("shuffle_blocks"))
        return replace(self, part=(count, index), deals_anew=self.seed is not None)

    def with_shuffled_blocks(self, seed: Seed, window: int, block_bytes: int) -> Node:
        if self.seed is not None:
            raise ValueError("a reader takes one shuffle_blocks")
        return replace(self, seed=seed, window=window, block_bytes=block_bytes)


def cost_text(count: int, cost: float) -> str:
    shared = ", since some share a file or a row group that cannot be cut" * (cost >= 1.005)
    return f"the {count} parts together read {cost:.2f} times the data{shared}"
