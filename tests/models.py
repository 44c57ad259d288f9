"""Plain-generator models of the operators."""

from itertools import islice


def interleaved(inputs, cycle_length, block_length):
    waiting, slots = iter(inputs), [None] * cycle_length
    more = True
    while more or any(slots):
        for index in range(cycle_length):
            if slots[index] is None:
                following = next(waiting, None)
                more = following is not None
                slots[index] = iter(following) if more else None
            if slots[index] is not None:
                block = list(islice(slots[index], block_length))
                yield from block
                if len(block) < block_length:
                    slots[index] = None
