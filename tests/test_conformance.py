import pytest
from conformance import CASES, check, operators_of

import asyncdata as ad

BUILT = [
    case
    for case in CASES
    if all(hasattr(ad, op) or hasattr(ad.Dataset, op) for op in operators_of(case["pipeline"]))
]


@pytest.mark.one_loop
@pytest.mark.parametrize("executor", ["inline", "thread"])
@pytest.mark.parametrize("case", BUILT, ids=lambda case: case["id"])
async def test_equals_tf_data(case, executor):
    await check(case, executor=executor)
