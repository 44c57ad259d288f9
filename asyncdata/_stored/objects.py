"""Pickles for storing: our own objects go by tag and named fields, and secrets are left out."""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from itertools import pairwise
from types import FunctionType, MethodType
from typing import Any

from asyncdata._base import credentials
from asyncdata._base.credentials import secrets_in
from asyncdata._base.errors import StateError
from asyncdata._base.pickling import Unpickler, element_pickler
from asyncdata._elements import nest
from asyncdata._plan.node import Node, Plan
from asyncdata._plan.owners import Owner, numbered, with_owners
from asyncdata._stored.tags import by_tag, from_fields, tag_of

# Names that mark a dict as storage options, even if no reader has been given it yet.
_SECRET_OPTION = re.compile(
    r"(?i)(access|account|sas)_key$|(session|sas|bearer)_token$|client_secret$"
)


class _HoldsDatasetsError(Exception):
    pass


def dump_objects(value: Any, plan: Node) -> bytes:
    """A dataset or signed URL that is an item of `plan` is stored as its position in `plan`."""
    tagging, referring = _picklers()
    if not any(_is_signed_url(items[0]) for _, items in _item_lists(plan)):
        with suppress(_HoldsDatasetsError):
            tagging(file := io.BytesIO(), 5).dump(value)
            return file.getvalue()
    pickler = referring(file := io.BytesIO(), 5)  # Much slower, since it sees every object.
    pickler.positions = {id(item): at for at, item in _referable(plan).items()}
    pickler.dump(value)
    return file.getvalue()


def load_objects(data: bytes, plan: Node, version: int) -> Any:
    if version == 1:
        from asyncdata._stored import version1

        return version1.loads(data)
    return _Unpickler(data, plan).load()


def _item_lists(plan: Node) -> Iterator[tuple[Owner, Sequence[Any]]]:
    for owner, node in with_owners(plan):
        if len(items := getattr(node.written, "items", ())):
            yield owner, items


def _is_signed_url(value: Any) -> bool:
    return type(value) is str and re.match(r"https?://([^/]*@|.*\?)", value) is not None


def _referable(plan: Node) -> dict[int, Any]:
    def found_in(item: Any) -> list[Any]:
        leaves = (leaf for _, leaf in nest.leaves(item))
        return [leaf for leaf in leaves if isinstance(leaf, Plan) or _is_signed_url(leaf)]

    lists = [(owner, items) for owner, items in _item_lists(plan) if found_in(items[0])]
    owned = ((owner, leaf) for owner, items in lists for item in items for leaf in found_in(item))
    return dict(numbered(owned))


@cache
def _picklers() -> tuple[Any, Any]:
    class Tagging(element_pickler()):  # type: ignore[misc]
        positions: dict[int, int] | None = None

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType) and (tag := tag_of(value)):
                return by_tag, (tag,)
            if isinstance(value, MethodType) and tag_of(type(value.__self__)):
                return getattr, (value.__self__, value.__name__)
            if isinstance(value, Plan) and self.positions is None:
                raise _HoldsDatasetsError
            if (kind := type(value)).__module__.startswith("asyncdata."):
                if isinstance(value, tuple):
                    return from_fields, (kind, value._asdict())  # type: ignore[attr-defined]
                if is_dataclass(kind):
                    stored = [f.name for f in fields(kind) if f.init or not f.metadata]
                    return from_fields, (kind, {name: getattr(value, name) for name in stored})
            return super().reducer_override(value)

    class Referring(Tagging):
        def persistent_id(self, value: Any) -> Any:
            if self.positions and id(value) in self.positions:
                return "item", self.positions[id(value)]
            if type(value) is dict and any(_SECRET_OPTION.search(str(name)) for name in value):
                credentials.given.update(secrets_in(value))
            if type(value) is str and value in credentials.given:
                return "secret", credentials.given[value].encode(), _check_value(value)
            return None

    return Tagging, Referring


def _check_value(secret: str) -> bytes:
    """Four bytes: enough to pick a secret among a program's strings, and too few to reveal it."""
    return hashlib.blake2b(ascii(secret).encode(), digest_size=4).digest()


class _Unpickler(Unpickler):
    def __init__(self, data: bytes, plan: Node) -> None:
        super().__init__(io.BytesIO(data))
        self._plan = plan

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "item":
            at = reference[1]  # If negative, it is in a named source, which may have been left out.
            return self._items[at] if at >= 0 else self._items.get(at)
        _, name, check = reference
        return self._strings[0].get(check) or self._current_secret(name.decode())

    @cached_property
    def _items(self) -> dict[int, Any]:
        return _referable(self._plan)

    @cached_property
    def _strings(self) -> tuple[dict[bytes, str], dict[str, str]]:
        """The strings that might be a secret: by check value, and by the name that precedes them."""
        from asyncdata._stored.contents import Digester

        found = [text for pair in os.environ.items() for text in pair]
        found += [
            text for secret, name in credentials.given.copy().items() for text in (name, secret)
        ]
        Digester(found.append).digest(self._plan)
        return {_check_value(text): text for text in found}, dict(pairwise(found))

    def _current_secret(self, name: str) -> str:
        """For a secret that has been replaced since the save."""
        by_name = self._strings[1]
        for each in (
            name,
            *(f"{prefix}{name}".upper() for prefix in ("", "AWS_", "AZURE_STORAGE_")),
        ):
            if each in by_name:
                return by_name[each]
        raise StateError(
            f"a stored dataset needs the storage option {name!r}. Secrets are never stored, and this "
            "one is neither in the pipeline nor in the environment: first make any reader with it"
        )
