import pytest
import write_reference as reference
from doc_examples import NEED_A_FRAMEWORK, NEED_RAY, check_examples
from helpers import DATA

import asyncdata as ad

EXPORTS = {name: getattr(ad, name) for name in ad.__all__ if not name.isupper()}
DOCUMENTED = EXPORTS | reference.RETURNED | dict(reference.methods(ad.Dataset))


@pytest.mark.parametrize("name", sorted(DOCUMENTED.keys() - {*NEED_RAY, *NEED_A_FRAMEWORK}))
def test_each_name_has_an_example_that_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(DATA / "tfds" / "data"))
    check_examples(DOCUMENTED[name])


def test_the_page_has_every_name_and_is_up_to_date():
    listed = " ".join(reference.SECTIONS.values()).split()
    assert sorted(listed) == sorted(EXPORTS | reference.RETURNED)
    assert reference.PAGE.read_text() == reference.page(), "run `make docs`"
