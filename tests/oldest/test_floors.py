"""`make test-oldest` proves nothing unless the floors are what it installed."""

from importlib.metadata import version

import floors
import pytest
from packaging.requirements import Requirement

PINS = [Requirement(floors.pinned(each)) for each in floors.requirements()]


@pytest.mark.parametrize(
    "pin",
    [pin for pin in PINS if not pin.marker or pin.marker.evaluate()],
    ids=lambda pin: pin.name,
)
def test_the_floor_is_installed(pin):
    assert version(pin.name) in pin.specifier
