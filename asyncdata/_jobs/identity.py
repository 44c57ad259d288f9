"""Telling whether a folder's commits are from the same plan, input files and code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from asyncdata._base.errors import StateError
from asyncdata._base.text import printable
from asyncdata._formats.file_lists import ReadsFiles, have_changed, versions_of
from asyncdata._formats.files import Listing
from asyncdata._jobs.record import Record
from asyncdata._plan.fingerprint import Fingerprint, check_fingerprint, fingerprint
from asyncdata._plan.node import Node
from asyncdata._storage.checksums import checksum_of_files
from asyncdata._storage.listing import entries_of, sized_matches
from asyncdata._storage.paths import describe
from asyncdata._storage.requests import OffLoop, Remote
from asyncdata._storage.urls import is_url
from asyncdata._stored.code import changed_code, digest_of_plan
from asyncdata._stored.state import State

_FUNCTION_NAME = re.compile(r"\(.*\)$")


async def identity_of(plan: Node, extension: str, off_loop: OffLoop) -> Record:
    """The record of a job that has not begun."""
    readers = [node for node in plan.walk_with_remote() if isinstance(node, ReadsFiles | Listing)]
    inputs = [await _files_of(node, Remote(node.storage, off_loop)) for node in readers]
    return Record(extension=extension, code=digest_of_plan(plan), inputs=inputs)


async def _files_of(node: ReadsFiles | Listing, remote: Remote) -> dict[str, Any]:
    """Identifies all its files now. A state would check only those left to read, as they open."""
    if isinstance(node, ReadsFiles) and not any(map(is_url, node.files)):
        checksum = await remote.off_loop(partial(checksum_of_files, node.files))
        return {"stage": node.label, "names": describe(node.files), "versions": [checksum, "", ""]}
    try:
        if isinstance(node, Listing):
            found = await entries_of(node.patterns, remote)
        else:
            found = await sized_matches(node.files, remote, node.format.hidden)
    except (OSError, ValueError):  # The stage meets it too, and there the user may ignore it.
        return {"stage": node.label, "names": None, "versions": None}
    names = describe([each.path for each in found])
    return {"stage": node.label, "names": names, "versions": versions_of(found)}


def state_to_resume(plan: Node, saved: Record, ours: Record, allow_changes: bool) -> State | None:
    """It raises a StateError if the records are of different jobs."""
    if saved.state is None:
        return None
    if saved.extension != ours.extension:
        raise StateError(f"its parts are .{saved.extension} files, not .{ours.extension}")
    state, mine = State.from_dict(saved.state, plan), fingerprint(plan)
    before = state.fingerprint
    state = replace(state, fingerprint=_with_names_of(mine, before))
    check_fingerprint(state.fingerprint, mine)
    for was, now in zip(saved.inputs, ours.inputs, strict=False):
        if None not in (was["names"], now["names"]) and (
            was["names"] != now["names"] or have_changed(was["versions"], now["versions"])
        ):
            raise StateError(f"the files of {now['stage']} have changed")
    if not allow_changes and (
        change := _renamed(before, mine) or changed_code(saved.code, ours.code)
    ):
        if saved.finished:
            raise StateError(f"{change}, and allow_changes=True would only return the old result")
        raise StateError(f"{change}. To go on with the new code, pass allow_changes=True")
    return state


def _renamed(saved: Fingerprint, ours: Fingerprint) -> str | None:
    for was, now in zip(saved, ours, strict=False):
        if was["stage"] != now["stage"]:
            return printable(f"{was['stage']} has changed to {now['stage']}")
    return None


def _with_names_of(ours: Fingerprint, saved: Fingerprint) -> Fingerprint:
    """`saved` with our functions' names, so that a renaming counts as changed code, not a new plan."""

    def kind(entry: dict[str, Any]) -> str:
        return _FUNCTION_NAME.sub("()", entry["stage"])

    def with_name_of(now: Any, was: Any) -> Any:
        """An entry of `distribute` has those of its own plan as values."""
        is_entry = all(isinstance(e, dict) and isinstance(e.get("stage"), str) for e in (now, was))
        if not is_entry or kind(was) != kind(now):
            return was
        return {**{k: with_name_of(now.get(k), v) for k, v in was.items()}, "stage": now["stage"]}

    renamed = list(map(with_name_of, ours, saved))
    return (*renamed, *saved[len(renamed) :])


def known_inputs(saved: Sequence[Any], ours: list[Any]) -> list[Any]:
    """This run's inputs, and the saved ones where the store could not be listed this time."""
    if len(saved) != len(ours):
        return ours
    return [now if now["names"] else was for was, now in zip(saved, ours, strict=True)]
