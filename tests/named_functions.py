"""The functions that conformance cases name. Apart, so that a worker process imports little."""

import numpy as np


def total(value):
    if isinstance(value, dict):
        value = tuple(value.values())
    return sum(map(total, value)) if isinstance(value, tuple) else int(np.sum(value))


def function(spec):
    k, r = spec.get("k"), spec.get("r")

    def seq(x):
        return np.arange(x, x + x % k)

    return {
        "add": lambda x: x + k,
        "mul": lambda x: x * k,
        "mod": lambda x: x % k,
        "sum": total,
        "seq": seq,
        "record": lambda x: {"id": x, "tokens": seq(x)},
        "mod_eq": lambda x: x % k == r,
        "mod_ne": lambda x: x % k != r,
        "lt": lambda x: x < k,
        "running_sum": lambda state, x: (state + x, state + x),
        "previous": lambda state, x: (x, state),
    }[spec["name"]]
