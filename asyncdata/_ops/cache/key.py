"""The key of a disk cache: what it covers, in named parts, so that a miss can be explained."""

from __future__ import annotations

import hashlib
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from stat import S_ISREG
from typing import Any, NamedTuple

from asyncdata._base.text import printable, short_hash
from asyncdata._plan.node import Node
from asyncdata._storage.checksums import checksum_of_files
from asyncdata._storage.stores import default_location
from asyncdata._storage.urls import is_http, is_url
from asyncdata._stored.contents import Digester, stage_values
from asyncdata._stored.modules import code_versions, is_users

_NAMED_FILES = 16  # Each of the first files is a part of its own, so that a miss can name it.
_LONGEST_PATH = 4096


class Key(NamedTuple):
    parts: dict[str, str]
    opaque: list[str]  # What the parts could not cover.

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(sorted(self.parts.items())).encode()).hexdigest()[:32]


def key_of(plan: Node) -> Key:
    files: dict[str, str] = {}
    here, stores = set(os.listdir()) if os.access(".", os.R_OK) else set(), {}

    def note(text: str) -> None:
        if len(text) > _LONGEST_PATH or text in files:
            return
        if is_url(text) and not is_http(text):
            stores["the endpoint or account in the environment"] = ""
        elif os.sep in text or text in here:
            with suppress(OSError, ValueError):
                if S_ISREG((status := os.stat(os.path.expanduser(text))).st_mode):
                    files[text] = f"{status.st_size} {status.st_mtime_ns}"

    contents = Digester(note)
    nodes = [node for node in plan.walk() if node.written]
    parts = {"the list of stages": " ".join(node.label for node in nodes)}
    for number, node in enumerate(nodes, 1):
        _refuse_unknown_iterator(getattr(node, "source", None))
        name = f"an argument of stage {number} ({node.label}), or a value that its function reads"
        parts[name] = contents.digest((stage_values(node), len(node.inputs)))
    paths = sorted(files)
    parts |= {f"the file {printable(path)}": files[path] for path in paths[:_NAMED_FILES]}
    if paths:
        checksum = checksum_of_files(list(map(os.path.expanduser, paths)))
        parts["a file that the stages name"] = short_hash(([files[p] for p in paths], checksum))
    parts |= dict.fromkeys(stores, short_hash(default_location()))
    return Key(parts | code_versions(contents.files, contents.imported), sorted(contents.opaque))


def _refuse_unknown_iterator(source: Any) -> None:
    """The key cannot see into a library's iterator, so two of them would share one cache."""
    module = type(source).__module__
    is_known = module == "builtins" or is_users(module) or hasattr(source, "name")
    if isinstance(source, Iterator | AsyncIterator) and not is_known:
        raise ValueError(
            f"a disk cache cannot tell one {type(source).__name__} from another: give "
            "from_iterable a function that returns it, or give cache a key="
        )


def reason_for_miss(ours: dict[str, str], others: list[dict[str, str]]) -> str:
    """Compares with the most similar of the folder's other caches."""
    differences = [
        [name for name in ours | other if ours.get(name) != other.get(name)] for other in others
    ]
    alike = [names for names in differences if "the list of stages" not in names]
    if not alike:
        return "the folder has no cache of these stages"
    return "this has changed: " + "; ".join(min(alike, key=len)[:5])
