import pytest
from conformance import CASES, build, check
from helpers import REWRITES, rewriting

import asyncdata as ad

ONE_WORKER = ad.Options(optimization=ad.OptimizationOptions(autotune_cpu_budget=1))


def name(case):
    return case["id"]


@pytest.mark.one_loop
@pytest.mark.parametrize("executor", ["inline", "thread"])
@pytest.mark.parametrize("case", CASES, ids=name)
async def test_equals_tf_data(case, executor):
    await check(case, executor=executor)


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "case", [case for case in CASES if "'map'" in str(case) or "'filter'" in str(case)], ids=name
)
async def test_equals_tf_data_on_processes(case):
    await check(case, ONE_WORKER, executor="process")


@pytest.mark.one_loop
@pytest.mark.parametrize("case", CASES, ids=name)
async def test_equals_tf_data_with_every_rewrite(case):
    await check(case, rewriting(*REWRITES, autotune_buffers=True), pure=True)


def guessed(pipeline):
    """tf.data calls these infinite without knowing."""
    for at, step in enumerate(pipeline):
        if step["op"] == "choose_from_datasets":
            return True
        endless = step["op"] == "repeat" and step.get("count", -1) == -1
        if endless and build(pipeline[:at]).cardinality() is ad.UNKNOWN:
            return True
        if any(map(guessed, [*step.get("others", []), step.get("other", [])])):
            return True
    return False


@pytest.mark.parametrize("case", [case for case in CASES if "error" not in case], ids=name)
def test_cardinality_is_true_and_knows_what_tf_data_knows(case):
    ours, theirs = build(case["pipeline"]).cardinality(), case["cardinality"]
    if ours is ad.UNKNOWN:
        assert theirs == "unknown" or guessed(case["pipeline"])
    elif ours is ad.INFINITE:
        assert theirs == "infinite" and len(case["expected"]) == 20
    else:
        assert ours == len(case["expected"])
