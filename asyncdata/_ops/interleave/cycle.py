"""The order of an interleave, as in tf.data.

There are `cycle_length` slots, visited in rotation. A visit fills an empty slot with the next
input and takes up to `block_length` elements. If it finds the input ended, it empties the slot
and moves on at once.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, cycle, islice, repeat
from typing import Any, cast

from asyncdata._base.errors import Failure
from asyncdata._ops.interleave.inputs import Input
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.meter import Meter

_VACANT: deque[Any] = deque(maxlen=0)
_MOST_STEPS = 4096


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
        # To undo: each step, with `cursor` and `used` before it, and a count or the input that left.
        self._steps: deque[tuple[str, int, int, Any]] = deque(maxlen=_MOST_STEPS)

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
                self._steps.append(("filled", self.cursor, self.used, None))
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
                if not slot.is_light:
                    self._steps.clear()
                else:
                    self._steps.append(("vacated", self.cursor, self.used, slot))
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
        self._steps.append(("took", self.cursor, self.used, len(items) - before))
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
        self._steps.append(("removed", self.cursor, self.used, end - self.cursor))
        del slots[self.cursor : end], self._queues[self.cursor : end]
        if self.cursor == len(slots):
            self.cursor = 0

    def put_first(self, inputs: list[Input]) -> None:
        """They are opened next, even if the cycle had ended."""
        self.upcoming.extendleft(reversed(inputs))
        if inputs and self.done:
            self.slots, self._queues = [None], [_VACANT]

    def share_of(self, n: int) -> int:
        """How many of the next `n` elements the current slot will give, at the least."""
        block, left = self._block, self._block - self.used
        if n <= left:
            return n
        rounds, rest = divmod(n - left, len(self.slots) * block)
        return left + rounds * block + max(0, rest - (len(self.slots) - 1) * block)

    def rewound(self, count: int) -> Saved | None:
        """Its state before the last `count` elements were taken, or None if there is none."""
        slots, upcoming = self.slots.copy(), self.upcoming.copy()
        cursor, used = self.cursor, self.used
        taken: Counter[Input | None] = Counter()
        for step, cursor_then, used_then, detail in reversed(self._steps):
            if not count:
                break
            cursor, used = cursor_then, used_then
            if step == "took":
                staying = max(0, detail - count)
                turns = range(used + staying, used + detail)
                taken.update(slots[(cursor + at // self._block) % len(slots)] for at in turns)
                count -= len(turns)
                blocks, used = divmod(used + staying, self._block)
                cursor = (cursor + blocks) % len(slots)
            elif step == "filled":
                upcoming.appendleft(cast(Input, slots[cursor]))
                slots[cursor] = None
            elif step == "vacated":
                slots[cursor] = detail
            else:
                slots[cursor:cursor] = [None] * detail
        inputs = {e: e.save(taken[e]) for e in (*slots, *upcoming) if isinstance(e, Input)}
        if count or None in inputs.values():
            return None
        return {
            "slots": [slot and inputs[slot] for slot in slots],
            "upcoming": [inputs[each] if isinstance(each, Input) else each for each in upcoming],
            "exhausted": self.exhausted,
            "cursor": cursor,
            "used": used,
        }

    def restore(self, meter: Meter, saved: Saved) -> None:
        self.slots = [slot and Input.restore(meter, slot) for slot in saved["slots"]]
        self._queues = [_VACANT if slot is None else slot.items for slot in self.slots]
        self.upcoming.extend(
            each if isinstance(each, Failure) else Input.restore(meter, each)
            for each in saved["upcoming"]
        )
        self.exhausted, self.cursor, self.used = saved["exhausted"], saved["cursor"], saved["used"]
