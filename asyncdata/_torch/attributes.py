"""What a sampler or dataset keeps from one epoch to the next: its generators, counters and lists."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils.data import Sampler

from asyncdata._base.pickling import dump_element, loads
from asyncdata._stored.value_key import value_key

# By an attribute's path: the key of its value when the loader was made, and a pickle of it now.
Snapshot: TypeAlias = dict[str, tuple[bytes, bytes]]

_GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
_DATA = (int, float, list, dict, set, tuple, np.ndarray, torch.Tensor)
_INNER = ("sampler", "batch_sampler", "_sampler")
_DATASETS = ("data_source", "dataset")
_DEEPEST = 6  # A sampler may refer back to the one around it.


def is_builtin_sampler(sampler: object) -> bool:
    """Whether it is torch's or a plain sequence, whose order follows from generators and epoch."""
    kind = type(sampler)
    return kind.__module__.startswith("torch.") or kind in (list, tuple, range, np.ndarray)


def samplers_in(sampler: object, path: str = "sampler") -> Iterator[tuple[str, Any]]:
    """The sampler and those that it wraps, each with its path."""
    yield path, sampler
    for name, value in getattr(sampler, "__dict__", {}).items():
        # Lightning wraps a sampler in a dataset.
        is_wrapper = "_sampler" in getattr(value, "__dict__", ())
        is_inner = name in _INNER or isinstance(value, Sampler) or is_wrapper
        if is_inner and value is not None and path.count(".") < _DEEPEST:
            yield from samplers_in(value, f"{path}.{name}")


def _state_of(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.get_state() if isinstance(value, np.random.RandomState) else value


def _load(owner: Any, name: str, state: Any) -> None:
    """A generator is changed in place, since others may hold it too."""
    value = getattr(owner, name, None)
    if isinstance(value, torch.Generator):
        value.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(value, random.Random):
        value.setstate(state)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif isinstance(value, np.random.RandomState):
        value.set_state(state)
    else:
        setattr(owner, name, state)


class Attributes:
    """A snapshot has the generators, and whatever else has changed since the loader was made.

    So it leaves out a sampler's rank, and its large fixed tables.
    """

    def __init__(self, owners: dict[str, Any], data: tuple[type, ...] = _DATA) -> None:
        """`data` has the types to keep beside generators."""
        self._owners, self._data = owners, data
        self._first = {path: key for path, key, _ in self._values()}

    def _values(self) -> Iterator[tuple[str, bytes, Any]]:
        for path, owner in self._owners.items():
            for name, value in getattr(owner, "__dict__", {}).items():
                is_data = isinstance(value, self._data) and name not in _DATASETS
                is_kept = name == "epoch" or not is_builtin_sampler(owner)
                if isinstance(value, _GENERATORS) or (is_data and is_kept):
                    with suppress(TypeError, NotImplementedError):  # As for `SystemRandom`.
                        yield f"{path}/{name}", value_key(_state_of(value)), value

    def snapshot(self) -> Snapshot:
        return {
            path: (self._first.get(path, b""), dump_element(_state_of(value)))
            for path, key, value in self._values()
            if key != self._first.get(path) or isinstance(value, _GENERATORS) or _is_epoch(path)
        }

    def had_same_start(self, snapshot: Snapshot) -> bool:
        """Whether another rank's attributes began with our values, so that its snapshot fits here."""
        firsts = ((path, first) for path, (first, _) in snapshot.items() if not _is_epoch(path))
        return all(self._first.get(path) == first for path, first in firsts)

    def load(self, snapshot: Snapshot) -> None:
        for path, (_, data) in snapshot.items():
            owner, _, name = path.partition("/")
            if owner in self._owners:
                _load(self._owners[owner], name, loads(data))

    def epochs(self) -> Snapshot:
        """What `set_epoch` has left in the samplers."""
        found = ((path, getattr(each, "epoch", None)) for path, each in self._owners.items())
        return {f"{at}/epoch": (b"", dump_element(k)) for at, k in found if isinstance(k, int)}


def _is_epoch(path: str) -> bool:
    return path.endswith("/epoch")
