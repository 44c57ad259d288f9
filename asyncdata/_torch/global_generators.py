"""The global generators of torch, `random` and NumPy, from which samplers and datasets draw."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import torch

States: TypeAlias = dict[str, Any]  # Plain values, by library.

_UNCHANGED = nullcontext()


def current_states() -> States:
    kind, keys, *rest = np.random.get_state()
    return {
        "torch": torch.get_rng_state().numpy().tobytes(),
        "random": random.getstate(),
        "numpy": (kind, np.asarray(keys).tobytes(), *rest),
    }


def _set(states: States) -> None:
    if "torch" in states:
        torch.set_rng_state(torch.frombuffer(bytearray(states["torch"]), dtype=torch.uint8))
    if "random" in states:
        random.setstate(states["random"])
    if "numpy" in states:
        kind, keys, at, has_gauss, gauss = states["numpy"]
        np.random.set_state((kind, np.frombuffer(keys, np.uint32), at, has_gauss, gauss))


@contextmanager
def drawing_from(states: States) -> Iterator[None]:
    """In the block, draws come from `states` and advance it. Then the generators are as before."""
    before = current_states()
    _set(states)
    try:
        yield
    finally:
        after = current_states()
        states.update({name: after[name] for name in states})
        _set({name: before[name] for name in states})


class GlobalGenerators:
    """A restore never sets the global generators, which are the model's too.

    The loader draws from the saved states instead, until other code draws from a generator or sets it.
    """

    def __init__(self) -> None:
        self._saved: States = {}
        self._at_restore: States = {}
        self._seeds: dict[int, int] = {}  # Maps this run's torch seed to the saved run's.

    def restore(self, states: States, seed: int) -> None:
        self._at_restore = current_states()
        self._saved = {k: state for k, state in states.items() if state != self._at_restore[k]}
        self._seeds = {torch.initial_seed(): seed}

    def _drop_used_elsewhere(self) -> States:
        now = current_states()
        self._saved = {
            k: state for k, state in self._saved.items() if now[k] == self._at_restore[k]
        }
        return now

    def in_use(self) -> AbstractContextManager[None]:
        if self._saved:
            self._drop_used_elsewhere()
        return drawing_from(self._saved) if self._saved else _UNCHANGED

    def states(self) -> States:
        return self._drop_used_elsewhere() | self._saved

    def seed(self) -> int:
        return self._seeds.get(seed := torch.initial_seed(), seed)
