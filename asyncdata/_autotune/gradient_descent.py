"""`autotune_buffers`: descend on concurrency and buffer sizes together, in their logarithms."""

from __future__ import annotations

import math

from asyncdata._autotune.model import PRICE, Model
from asyncdata._autotune.observation import Choice

_BUFFER_PRICE = 0.02  # Memory is cheaper than workers, as long as it is within its budget.
_ITERATIONS = 40
_RATE = 2.0
_LONGEST_STEP = 0.25
_NUDGE = 1e-3


def descend(model: Model) -> Choice:
    knobs = [*model.concurrency.values(), *model.buffers.values()]
    count = len(model.concurrency)
    prices = [PRICE] * count + [_BUFFER_PRICE] * len(model.buffers)

    def log_time(point: list[float]) -> float:
        values = list(map(math.exp, point))
        concurrency = dict(zip(model.concurrency, values[:count], strict=True))
        return math.log(
            model.time(concurrency, dict(zip(model.buffers, values[count:], strict=True)))
        )

    bounds = [(math.log(knob.least), math.log(knob.most)) for knob in knobs]
    point = [math.log(knob.value) for knob in knobs]
    for _ in range(_ITERATIONS):
        here, before = log_time(point), point.copy()
        for at, (low, high) in enumerate(bounds):
            nudged = [*before[:at], before[at] + _NUDGE, *before[at + 1 :]]
            slope = (log_time(nudged) - here) / _NUDGE + prices[at]
            step = max(-_LONGEST_STEP, min(_RATE * slope, _LONGEST_STEP))
            point[at] = max(low, min(before[at] - step, high))
        if math.dist(point, before) < _NUDGE:
            break
    values = [round(math.exp(each)) for each in point]
    return Choice(
        dict(zip(model.concurrency, values[:count], strict=True)),
        dict(zip(model.buffers, values[count:], strict=True)),
    )
