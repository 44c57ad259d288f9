"""Plain-generator models of the operators."""

from itertools import chain, cycle, islice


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


def best_fit(documents, length, bins):
    """The tokens of each row. `min` and `sorted` put the first of equals first: the oldest row."""

    def room(row):
        return length - sum(map(len, row))

    rows = []
    for document in filter(len, documents):
        if fitting := [row for row in rows if len(document) <= room(row)]:
            min(fitting, key=room).append(document)
        else:
            rows.append([document])
        fullest, *others = sorted(rows, key=room)
        if len(rows) > bins or not room(fullest):
            trades = [
                (len(theirs) - len(mine), other, there, here)
                for other in others
                for there, theirs in enumerate(other)
                for here, mine in enumerate(fullest)
                if 0 < len(theirs) - len(mine) <= room(fullest)
            ]
            if trades:
                _, other, there, here = max(trades, key=lambda trade: trade[0])
                fullest[here], other[there] = other[there], fullest[here]
            rows = [row for row in rows if row is not fullest]
            yield list(chain(*fullest))
    yield from (list(chain(*row)) for row in rows)


def batched_by_size(items, max_size, size, buffer_size):
    batch = []
    for run in batched(items, [buffer_size], False):
        for item in sorted(run, key=size):
            if (len(batch) + 1) * max(1, *map(size, [*batch, item])) > max_size:
                yield batch
                batch = []
            batch.append(item)
    if batch:
        yield batch
