"""`len`, `assert_cardinality` and `set_epoch`."""

import pytest
from helpers import fail_on, outcomes, resumed

import asyncdata as ad


def uncounted(count):
    return ad.range(count).filter(lambda _: True)


def test_the_length_is_the_cardinality():
    assert len(ad.range(10).batch(4)) == 3
    assert len(ad.range(0)) == 0 and ad.range(0)
    for ds in (uncounted(3), ad.range(3).repeat()):
        assert ds
        with pytest.raises(TypeError, match="no length.*assert_cardinality"):
            len(ds)
    assert list(uncounted(3)) == [0, 1, 2]


async def test_a_declared_cardinality_counts_for_later_stages():
    ds = uncounted(5).assert_cardinality(5).batch(2)
    assert len(ds) == len(await ds.to_list()) == 3


@pytest.mark.parametrize(("count", "message"), [(2, "more elements"), (4, "only 3"), (0, "more")])
async def test_another_number_is_an_error_after_the_elements(count, message):
    def make():
        return uncounted(3).assert_cardinality(count)

    assert await resumed(make, [1]) == [*range(min(3, count)), "ValueError"]
    with pytest.raises(ValueError, match=message):
        await make().to_list()


async def test_an_element_that_fails_is_no_second_error():
    assert await outcomes(uncounted(3).map(fail_on(1)).assert_cardinality(3)) == [0, "BoomError", 2]


@pytest.mark.parametrize("ds", [ad.range(3), ad.range(3).repeat()], ids=["3", "infinite"])
def test_a_known_cardinality_is_checked_at_once(ds):
    with pytest.raises(ValueError, match="follows a cardinality of"):
        ds.assert_cardinality(4)


class Epochs:
    epoch = None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter([self.epoch] * 2)


@pytest.mark.parametrize("source", [Epochs(), Epochs], ids=["object", "function"])
async def test_each_pass_gets_a_new_epoch(source):
    ds = ad.from_iterable(source, set_epoch=True)
    assert [await outcomes(ds) for _ in range(2)] == [[0, 0], [1, 1]]
    twice = ds.repeat(2)
    assert [await outcomes(twice) for _ in range(2)] == [[0, 0, 1, 1], [2, 2, 3, 3]]
    endless = ds.repeat(2).shuffle(1).repeat().take(8)
    first, second = await outcomes(endless), await outcomes(endless)
    assert first == [0, 0, 1, 1, 2, 2, 3, 3] and len({*first, *second}) == 8


async def test_a_restored_pass_gets_its_epoch_again():
    found = await resumed(lambda: ad.from_iterable(Epochs(), set_epoch=True).repeat(3), [3])
    assert found == [0, 0, 1, 1, 2, 2]


async def test_it_is_called_only_if_asked_for():
    assert await ad.from_iterable(Epochs()).to_list() == [None, None]
    with pytest.raises(TypeError, match="which list lacks"):
        ad.from_iterable([1], set_epoch=True)
