"""A closed iterator is collected, even if its pipeline leads back to it."""

import gc
import weakref

import pytest
from helpers import turns

import asyncdata as ad


class Trainer:
    """Holds the iterator of a pipeline that holds one of its methods."""

    def __init__(self):
        self.ds = ad.range(8).map(self.prepare, concurrency=2)

    def prepare(self, x):
        return x


def assert_collected(reference):
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("read", [0, 3, 9], ids=["unread", "closed early", "read to the end"])
def test_the_owner_of_a_sync_iterator_is_collected(read):
    trainer = Trainer()
    trainer.it = trainer.ds.open_sync()
    for _ in range(read):
        next(trainer.it, None)
    if read < 9:
        trainer.it.close()
    trainer = weakref.ref(trainer)
    assert_collected(trainer)


@pytest.mark.parametrize("read", [0, 3, 9], ids=["unread", "closed early", "read to the end"])
async def test_the_owner_of_an_async_iterator_is_collected(read):
    trainer = Trainer()
    trainer.it = trainer.ds.open()
    for _ in range(read):
        await anext(trainer.it, None)
    if read < 9:
        await trainer.it.aclose()
    trainer = weakref.ref(trainer)
    await turns(5)
    assert_collected(trainer)


def test_the_locals_of_a_consumer_that_met_a_fatal_error_are_collected(tmp_path):
    def train(model):
        with ds.open_sync(state) as it, pytest.raises(ad.StateError):
            next(it)
        return weakref.ref(model)

    (path := tmp_path / "lines.txt").write_text("a\nb\n")
    with (ds := ad.read_text(path)).open_sync() as first:
        next(first)
        state = first.state_dict()
    path.write_text("another file\n")
    assert_collected(train(Trainer()))
