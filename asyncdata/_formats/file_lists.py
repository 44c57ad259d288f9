"""The bases of nodes and stages that name many files, and notice when those have changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asyncdata._base.errors import StateError
from asyncdata._base.text import printable, short_hash
from asyncdata._formats.format import Format
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._stages.stage import Stage
from asyncdata._storage.access import is_storage_error
from asyncdata._storage.checksums import checksum_of_files
from asyncdata._storage.listing import Entry
from asyncdata._storage.paths import describe
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import shown

_FEW_FILES = 64


class NamesFiles(Node):
    """A node with a list of files. A long list is hashed when it is built, to keep saves quick."""

    __slots__ = ()

    _known: dict[str, str]  # Those hashes. Empty for a short list.

    @property
    def paths(self) -> Sequence[str]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        if len(self.paths) > _FEW_FILES and not self._known:
            self._known.update(files=describe(self.paths), checksum=checksum_of_files(self.paths))

    def outline(self) -> dict[str, Any]:
        return {"files": self._known.get("files") or describe(self.paths)}

    def files_checksum(self, fresh: bool) -> str | None:
        if not self._known:
            return checksum_of_files(self.paths)
        if fresh:
            self._known["checksum"] = checksum_of_files(self.paths)
        return self._known["checksum"]


@plan_node
class ReadsFiles(NamesFiles):
    files: tuple[str, ...]
    format: Format
    storage: Storage

    @property
    def paths(self) -> Sequence[str]:
        return self.files

    @property
    def label(self) -> str:
        return self.format.reader

    def outline(self) -> dict[str, Any]:
        return {**NamesFiles.outline(self), "format": self.format.arguments}


class ListsFiles(Stage[Any]):
    """A stage that asks a store for its files, and notices if a restore finds others."""

    has_state_before_cut = True
    listing: str | None = None  # A hash of the names.
    objects: tuple[str, str, str] | None = None  # From `versions_of`.

    def _checked(self, found: Sequence[Entry]) -> tuple[str, ...]:
        """Their paths, if they are the files that a restored state was saved with."""
        was_listed, was = self.listing, self.objects
        files = self._remember_files(found)
        if was_listed not in (None, self.listing):
            raise StateError(
                f"the state was saved with other files: {was_listed}, and now {self.listing}"
            )
        if was and self.objects and have_changed(was, self.objects):
            raise StateError(f"a file has changed since the state was saved: {some_of(files)}")
        return files

    def _remember_files(self, found: Sequence[Entry]) -> tuple[str, ...]:
        files = tuple(each.path for each in found)
        self.listing, self.objects = describe(files), versions_of(found)
        return files

    async def _list(self) -> tuple[str, ...]:
        try:
            return self._checked(await self._entries())
        except Exception as error:
            self.ended = True
            stop_if_in_lane(self, error)
            raise

    async def _entries(self) -> list[Entry]:
        raise NotImplementedError

    def _restore(self, saved: Saved) -> None:
        super()._restore({"listing": None, "objects": None, "folders": (), **saved})


def versions_of(found: Sequence[Entry]) -> tuple[str, str, str]:
    """Hashes of the sizes, the URLs and the ETags."""
    files, sizes, tags = zip(*found, strict=True)
    return short_hash(sizes), short_hash(files), short_hash(tags)


def have_changed(was: Sequence[str], now: Sequence[str]) -> bool:
    """Compares two `versions_of`. ETags count only for the same URLs, since a copy may have others."""
    return was[0] != now[0] or (was[1] == now[1] and was[2] != now[2])


def some_of(files: Sequence[str]) -> str:
    others = f" or one of the {len(files) - 1} after it" * (len(files) > 1)
    return printable(shown(files[0])) + others


def stop_if_in_lane(stage: Stage[Any], error: BaseException) -> None:
    """If a lane went on without a file, two ranks that run it would disagree on its rows."""
    if stage.ctx.lane is not None and is_storage_error(error):
        stage.ctx.run.abort(error)
