"""The default algorithm: climb on concurrency, and grow a buffer when it starves its reader."""

from __future__ import annotations

import math

from asyncdata._autotune.model import PRICE, Model
from asyncdata._autotune.observation import Choice

_STEP = 1.1


def hill_climb(model: Model) -> Choice:
    chosen = {key: knob.least for key, knob in model.concurrency.items()}
    while True:
        now, best, best_gain = model.time(chosen, {}), None, PRICE
        for key, value in chosen.items():
            more = min(math.ceil(value * _STEP), model.concurrency[key].most)
            if more > value:
                gain = math.log(now / model.time({**chosen, key: more}, {})) / math.log(
                    more / value
                )
                if gain > best_gain:
                    best, best_gain = {key: more}, gain
        if best is None:
            break
        chosen |= best
    buffers = {}
    for key, knob in model.buffers.items():
        stall = model.stalls[key]
        buffers[key] = knob.most if stall > 0.05 else knob.least if stall < 0.005 else knob.value
    return Choice(chosen, buffers)
