import uvloop
from helpers import leftovers, outcomes, resumed
from hypothesis import given
from hypothesis import strategies as st
from pipelines import build, model, recipes

import asyncdata as ad


@given(recipes(modelled=True), st.sampled_from([1, 3, None]))
def test_the_output_equals_the_model(recipe, read_ahead):
    ds = build(recipe).with_options(ad.Options(max_read_ahead=read_ahead))
    expected = model(recipe)
    assert uvloop.run(ds.to_list()) == expected
    assert ds.cardinality() in (ad.UNKNOWN, len(expected))


@given(recipes(), st.lists(st.integers(0, 12), min_size=1, max_size=4), st.booleans())
def test_saving_and_restoring_anywhere_equals_the_unbroken_run(recipe, stops, drain):
    async def check():
        assert await resumed(lambda: build(recipe), stops, drain) == await outcomes(build(recipe))
        assert not leftovers()

    uvloop.run(check())
