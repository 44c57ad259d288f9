"""Mistakes that would otherwise lose or change data with no sign."""

import json

import pytest
from helpers import BoomError

import asyncdata as ad

pytestmark = pytest.mark.one_loop


class CannotLoad:
    def feed(self, x):
        yield x

    def __iter__(self):
        return iter(range(3000))

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        raise BoomError


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: ad.range(3000).transform(CannotLoad), ad.StateError),
        (lambda: ad.from_iterable(CannotLoad()), BoomError),
    ],
)
def test_a_failed_restore_is_never_ignored(make, error):
    with make().ignore_errors().open_sync() as it:
        next(it)
        state = it.state_dict()
    with pytest.raises(error):
        list(make().ignore_errors().open_sync(state))


@pytest.mark.parametrize(
    "measure", [lambda ds: ad.mix({"a": ds}, by=len), lambda ds: ds.batch_by_size(100)]
)
def test_len_is_no_size_for_a_dict(measure):
    with pytest.raises(TypeError, match=r"len\(row\['ids'\]\)"):
        list(measure(ad.from_items([{"ids": [1, 2, 3]}])))


SHARES = {
    "blocks": lambda path, seed, *part: (
        ad.read_jsonl(path).shuffle_blocks(seed=seed).partition(*part)
    ),
    "global": lambda _, seed, *part: ad.range(40).global_shuffle(seed=seed).partition(*part),
    "global, shard": lambda _, seed, *part: ad.range(40).global_shuffle(seed=seed).shard(*part),
    "buffer": lambda _, seed, *part: ad.range(40).shuffle(9, seed=seed).shard(*part),
}
LATER = {
    "blocks": lambda path, seed, *part: (
        ad.read_jsonl(path).partition(*part).shuffle_blocks(seed=seed)
    ),
    "global": lambda _, seed, *part: ad.range(40).partition(*part).global_shuffle(seed=seed),
    "global, shard": lambda _, seed, *part: ad.range(40).shard(*part).global_shuffle(seed=seed),
    "buffer": lambda _, seed, *part: ad.range(40).shard(*part).shuffle(9, seed=seed),
}


@pytest.mark.parametrize("kind", SHARES)
def test_lanes_need_one_seed_before_their_parts_and_not_after(kind, tmp_path):
    (path := tmp_path / "a.jsonl").write_text("".join(json.dumps(x) + "\n" for x in range(40)))

    def rows(make, seed=None):
        lanes = ad.lanes(lambda n, i: make(path, seed or i, n, i), 4, global_batch_size=4)
        return sorted(lanes)

    with pytest.raises(ValueError, match="same seed"):
        rows(SHARES[kind])
    assert rows(SHARES[kind], seed=7) == rows(LATER[kind]) == list(range(40))


@pytest.mark.parametrize(
    ("numbers", "warnings"),
    [([0] * 5, 1), ([1] + [0] * 300, 1), ([0] * 99 + [1] + [0] * 99, 0), ([], 0)],
    ids=["all", "a long run", "shorter runs", "none"],
)
def test_ignoring_everything_gets_a_warning(numbers, warnings, caplog):
    inverses = ad.from_items(numbers).map(lambda x: 1 / x)
    assert list(inverses.ignore_errors(on_error=lambda *_: None)) == [1] * sum(numbers)
    assert not caplog.records
    list(inverses.ignore_errors())
    assert caplog.text.count("The latest is ZeroDivisionError") == warnings


def test_one_ranks_state_does_not_fit_another_number_of_ranks():
    with ad.range(9).shard(2, 0).open_sync() as it:
        state = it.state_dict()
    with pytest.raises(ad.StateError, match="list of all ranks' states"):
        ad.range(9).shard(3, 0).open_sync(state)
    with pytest.raises(ad.StateError, match="To start afresh, pass None"):
        ad.range(9).shard(3, 0).open_sync([])


def test_ignoring_an_error_never_shows_it(caplog):
    class UnprintableError(Exception):
        def __repr__(self):
            raise BoomError

    def fail(_):
        raise UnprintableError("a credential")

    assert list(ad.range(3).map(fail).ignore_errors(UnprintableError)) == []
    assert "UnprintableError" in caplog.text and "a credential" not in caplog.text
