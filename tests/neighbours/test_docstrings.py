import pytest
from doc_examples import NEED_A_FRAMEWORK, check_examples

import asyncdata as ad
from asyncdata.torch import DataLoader


@pytest.mark.parametrize(
    "documented", [DataLoader, *(getattr(ad.Dataset, name) for name in NEED_A_FRAMEWORK)]
)
def test_the_examples_give_what_they_show(documented):
    check_examples(documented)
