from functools import partial

import pytest

import asyncdata as ad

pytestmark = pytest.mark.one_loop


def ask(model, x):
    return f"{model} {x}"


def closure(model):
    def again(x, tries=1):
        return again(x, 0) if tries else ask(model, x)

    return again


class Asker:
    def __init__(self, model):
        self.model = model

    def ask(self, x):
        return ask(self.model, x)


makers = pytest.mark.parametrize(
    "make",
    [
        closure,
        lambda model: partial(ask, model),
        lambda model: partial(closure(model), tries=0),
        lambda model: lambda x, model=model: ask(model, x),
        lambda model: Asker(model).ask,
    ],
    ids=["closure", "partial", "both", "default", "method"],
)


@makers
async def test_functions_that_hold_other_values_never_get_each_others_results(tmp_path, make):
    a, b = (ad.range(2).map(make({"model": model}), journal=tmp_path / "j") for model in "ab")
    with pytest.raises(ValueError, match="hold different values"):
        await ad.write_jsonl(a.concatenate(b), tmp_path / "out")
    inner = ad.range(2).flat_map(lambda k: ad.range(2).map(make([k]), journal=tmp_path / "k"))
    with pytest.raises(ValueError, match="hold different values"):
        await ad.write_jsonl(inner, tmp_path / "out", errors=tmp_path / "errors")


@makers
async def test_functions_that_hold_equal_values_share_a_journal(tmp_path, make):
    ds = ad.range(2).flat_map(lambda k: ad.from_items([k]).map(make([7]), journal=tmp_path))
    assert await ds.to_list() == await ds.to_list() == ["[7] 0", "[7] 1"]
