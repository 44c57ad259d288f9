"""Plain-generator models of the operators."""

from itertools import cycle, islice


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


def batched(items, sizes, drop_remainder):
    items = iter(items)
    for size in cycle(sizes):
        batch = list(islice(items, size))
        if not batch or (drop_remainder and len(batch) < size):
            return
        yield batch


def windows(items, size, shift, stride, drop_remainder):
    for start in range(0, len(items), shift):
        window = items[start::stride][:size]
        if len(window) == size or not drop_remainder:
            yield window


def grouped(items, key, size):
    groups = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
        if len(groups[key(item)]) == size:
            yield groups.pop(key(item))
    yield from (groups[each] for each in sorted(groups))


def packed(documents, length, split):
    row = []
    for document in documents:
        if not split and len(row) + len(document) > length:
            yield row
            row = []
        for token in document:
            row.append(token)
            if len(row) == length:
                yield row
                row = []
    if row:
        yield row
