"""The order of an interleave, as in tf.data.

There are `cycle_length` slots, visited in rotation. A visit fills an empty slot with the next
input and takes up to `block_length` elements. If it finds the input ended, it empties the slot
and moves on at once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, cycle, islice, repeat
from typing import Any

from asyncdata._ops.interleave.inputs import Input
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.stage import Saved

_VACANT: deque[Any] = deque(maxlen=0)


class Cycle:
    def __init__(self, cycle_length: int, block_length: int, ordered: bool) -> None:
        self.slots: list[Input | None] = [None] * cycle_length
        self.upcoming: deque[Input | Failure] = deque()
        self.exhausted = False  # No more inputs will join `upcoming`.
        self.cursor = 0
        self.used = 0  # Of the current block.
        self.vacated = 0
        self.ordered = ordered
        self._block = block_length
        self._queues = [_VACANT] * cycle_length

    @property
    def done(self) -> bool:
        return not self.slots

    @property
    def current(self) -> Input | None:
        return self.slots[self.cursor]

    def inputs(self) -> list[Input]:
        return [each for each in (*self.slots, *self.upcoming.copy()) if isinstance(each, Input)]

    def drain(self, n: int) -> list[Any]:
        """Takes up to `n` elements, as far as the order can go without waiting."""
        items: list[Any] = []
        slots = self.slots
        passed_over = 0
        while slots and len(items) < n:
            slot = slots[self.cursor]
            if slot is None and self.upcoming:
                if isinstance(following := self.upcoming[0], Failure):
                    if items:
                        break
                    self.upcoming.popleft()
                    raise following
                self.upcoming.popleft()
                slot = slots[self.cursor] = following
                self._queues[self.cursor] = slot.items
            if slot is None and self.exhausted:
                self._remove_vacant()
            elif slot is not None and slot.items:
                self._burst(items, n - len(items))
                passed_over = 0
            elif slot is not None and slot.failure is not None:
                return items or slot.take(1)
            elif slot is not None and slot.ended:
                slots[self.cursor] = None
                self._queues[self.cursor] = _VACANT
                self.vacated += 1
                self._move_on()
                passed_over = 0
            elif self.ordered or passed_over == len(slots):
                break
            else:
                self._move_on()
                passed_over += 1
        return items

    def _burst(self, items: list[Any], n: int) -> None:
        """Follows the rotation at C speed, until it meets an empty queue."""
        queues, before = self._queues, len(items)
        current, following = queues[self.cursor], queues[(self.cursor + 1) % len(queues)]
        if current is following or not following:
            count = n if current is following else min(n, self._block - self.used)
            if count < len(current):
                items += pop_many(current, count)
            else:
                items += current
                current.clear()
        else:
            turns: Iterator[deque[Any]] = chain(islice(queues, self.cursor, None), cycle(queues))
            if self._block > 1:
                turns = chain.from_iterable(map(repeat, turns, self._block_lengths()))
            with suppress(IndexError):
                items.extend(map(deque.popleft, islice(turns, n)))
        blocks, self.used = divmod(self.used + len(items) - before, self._block)
        self.cursor = (self.cursor + blocks) % len(queues)

    def _block_lengths(self) -> Iterator[int]:
        return chain((self._block - self.used,), repeat(self._block))

    def _move_on(self) -> None:
        self.cursor = (self.cursor + 1) % len(self.slots)
        self.used = 0

    def _remove_vacant(self) -> None:
        slots, end = self.slots, self.cursor
        while end < len(slots) and slots[end] is None:
            end += 1
        del slots[self.cursor : end], self._queues[self.cursor : end]
        if self.cursor == len(slots):
            self.cursor = 0

    def share_of(self, n: int) -> int:
        """How many of the next `n` elements the current slot will give, at the least."""
        block, left = self._block, self._block - self.used
        if n <= left:
            return n
        rounds, rest = divmod(n - left, len(self.slots) * block)
        return left + rounds * block + max(0, rest - (len(self.slots) - 1) * block)

    def save(self) -> Saved:
        return {
            "slots": [slot and slot.save() for slot in self.slots],
            "upcoming": [
                each.save() if isinstance(each, Input) else each for each in self.upcoming
            ],
            "exhausted": self.exhausted,
            "cursor": self.cursor,
            "used": self.used,
        }

    def restore(self, meter: Meter, saved: Saved) -> None:
        self.slots = [slot and Input.restore(meter, slot) for slot in saved["slots"]]
        self._queues = [_VACANT if slot is None else slot.items for slot in self.slots]
        self.upcoming.extend(
            each if isinstance(each, Failure) else Input.restore(meter, each)
            for each in saved["upcoming"]
        )
        self.exhausted, self.cursor, self.used = saved["exhausted"], saved["cursor"], saved["used"]
