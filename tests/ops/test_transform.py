import asyncio
import threading

import pytest
from helpers import BoomError, outcomes, resumed, take

import asyncdata as ad


class Lines:
    """Turns pieces of text into whole lines."""

    rest = ""

    def feed(self, piece):
        *lines, self.rest = (self.rest + piece).split("\n")
        return lines

    def flush(self):
        if self.rest:
            yield self.rest


PIECES = ad.from_items(["a\nb", "c", "\n\nd\ne"])
LINES = ["a", "bc", "", "d", "e"]


def of(**methods):
    return type("Mine", (), methods)


def test_each_pass_has_a_fresh_object_and_ends_with_its_flush():
    assert list(PIECES.transform(Lines).repeat(2)) == LINES * 2


async def test_make_and_flush_may_be_async_and_none_is_no_output():
    async def flush(_):
        return ["end"]

    async def make():
        return of(feed=lambda _, x: [x] if x else None, flush=flush)()

    assert await ad.range(3).transform(make).repeat(2).to_list() == [1, 2, "end"] * 2
    assert await ad.range(0).transform(make).to_list() == ["end"]


async def test_a_sync_feed_never_runs_on_the_loop():
    ds = ad.range(5000).transform(of(feed=lambda *_: [threading.get_ident()]))
    threads = set(await ds.to_list())
    assert len(threads) == 1 and threading.get_ident() not in threads


async def test_outputs_before_an_error_are_kept_and_the_stage_goes_on():
    def feed(_, x):
        yield x
        if x == 1:
            raise BoomError
        yield -x

    ds = ad.range(3).transform(of(feed=feed), name="signs")
    assert await outcomes(ds) == [0, 0, 1, "BoomError", 2, -2]
    with pytest.raises(BoomError) as raised:
        await ds.to_list()
    assert raised.value.__notes__ == ["in stage signs, at element 1"]


@pytest.mark.parametrize("output", ["text", b"bytes", {"x": 1}, 3])
def test_a_single_output_that_was_not_put_in_a_list_is_refused(output):
    with pytest.raises(TypeError, match="list of outputs"):
        list(ad.range(1).transform(of(feed=lambda *_: output)))


async def test_a_bad_make_is_named():
    with pytest.raises(TypeError, match="make must be callable"):
        ad.range(1).transform(Lines())
    with pytest.raises(TypeError, match="feed method"):
        await ad.range(1).transform(dict).to_list()
    assert await outcomes(ad.range(3).transform(lambda: next(iter([])))) == ["RuntimeError"]


@pytest.mark.parametrize("stop", range(7))
async def test_a_restore_never_flushes_twice(stop):
    assert await resumed(lambda: PIECES.transform(Lines).prefetch(2), [stop, 0, 1]) == LINES


async def test_even_a_save_that_does_not_drain_waits_for_feed():
    class Count:
        count = 0

        async def feed(self, x):
            self.count += 1
            await asyncio.sleep(0.005)
            return [(x, self.count)]

    got = await resumed(lambda: ad.range(9).transform(Count).prefetch(9), [1, 2, 1], drain=False)
    assert got == [(x, x + 1) for x in range(9)]


async def test_an_object_that_cannot_be_pickled_needs_a_state_dict():
    def make(**methods):
        made = of(feed=lambda _, x: [x], **methods)()
        made.lock = threading.Lock()
        return made

    async with ad.range(3).transform(make).open() as it:
        await take(it, 1)
        with pytest.raises(ad.StateError, match="lock"):
            await it.state_dict()
    ds = ad.range(3).transform(lambda: make(state_dict=lambda _: 1, load_state_dict=lambda *_: 0))
    assert await resumed(lambda: ds, [1]) == [0, 1, 2]


class Total:
    total = 0

    def feed(self, x):
        self.total += x
        yield self.total

    def state_dict(self):
        return self.total


async def test_an_async_load_state_dict_is_awaited():
    class Awaited(Total):
        async def load_state_dict(self, state):
            self.total = state

    assert await resumed(lambda: ad.range(6).transform(Awaited), [3]) == [0, 1, 3, 6, 10, 15]


async def test_a_save_names_what_is_wrong_with_the_object():
    class Async(Total):
        load_state_dict = print

        async def state_dict(self):
            return self.total

    class Locked(Lines):
        def __init__(self):
            self.lock = threading.Lock()

        def feed(self, x):
            return [x]

    reasons = {Total: "no load_state_dict", Async: "not be async", Locked: "give it state_dict"}
    for make, reason in reasons.items():
        async with ad.range(10_000).transform(make).open() as it:
            await anext(it)
            with pytest.raises(ad.StateError, match=reason):
                await it.state_dict()


def test_an_output_that_is_reused_gets_a_warning(caplog):
    class Window:
        def __init__(self):
            self.last = []

        def feed(self, x):
            self.last.append(x)
            yield self.last

    list(ad.range(20).transform(Window))
    assert "Give a copy" in caplog.text
