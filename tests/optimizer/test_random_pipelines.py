import uvloop
from helpers import REWRITES, leftovers, outcomes, resumed, rewriting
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


REWRITTEN = "add keep failing take skip shard batch buffered jitter sample"
REWRITTEN += " vectorizable shuffle_and_repeat large_arrays"
OPTIONS = st.builds(
    lambda names, choose, buffers: rewriting(
        *names, choose_fastest=choose, autotune_buffers=buffers
    ),
    st.sets(st.sampled_from(REWRITES)) | st.just(REWRITES),
    st.booleans(),
    st.booleans(),
)


@given(
    recipes() | recipes(only=REWRITTEN.split()),
    st.lists(OPTIONS, min_size=3, max_size=3),
    st.integers(0, 9),
)
def test_rewrites_change_no_element_draw_or_error_and_states_cross_between_them(
    recipe, options, stop
):
    async def check():
        expected = await outcomes(build(recipe).with_options(rewriting()))
        assert await outcomes(build(recipe).with_options(options[0])) == expected
        forms = iter(options)
        assert (
            await resumed(lambda: build(recipe).with_options(next(forms)), [stop, stop]) == expected
        )
        assert not leftovers()

    uvloop.run(check())
