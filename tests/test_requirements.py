"""Our requirements leave room for the versions that users' other packages pin."""

import floors
import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

OURS = {each.name: each.specifier for each in map(Requirement, floors.requirements())}


# The bounds in each package's metadata, and the release of protobuf that pip chooses for it.
@pytest.mark.parametrize(
    ("theirs", "protobuf"),
    [
        pytest.param(">=3.20.3,<6.0.0dev", "5.29.6", id="tensorflow 2.19"),
        pytest.param(">4.21.0,<7", "6.33.6", id="wandb 0.25"),
        pytest.param(">=3.12.0,<7", "6.33.6", id="mlflow 3.10"),
        pytest.param(">=3.20,<7", "6.33.6", id="streamlit 1.55"),
    ],
)
def test_one_protobuf_suits_us_and_a_package_that_caps_it(theirs, protobuf):
    assert protobuf in OURS["protobuf"] & SpecifierSet(theirs)


def test_a_requirement_without_a_plain_floor_is_refused():
    assert floors.pinned("a>=1.2; python_version >= '3'") == "a==1.2; python_version >= '3'"
    for requirement in ("a", "a>=1,<2", "a~=1.2"):
        with pytest.raises(ValueError, match="name>=version"):
            floors.pinned(requirement)
