from helpers import DATA
from public_surface import named_objects, surface

import asyncdata as ad


def test_names_signatures_and_flags_are_the_released_ones():
    """A released line may gain an optional parameter at its end, and may not otherwise change."""
    assert surface() == (DATA / "public_surface.txt").read_text().splitlines()


def test_nothing_else_is_exported():
    assert {name for name in vars(ad) if not name.startswith("_")} <= set(ad.__all__)


def test_every_public_name_has_a_docstring():
    for name, value in named_objects().items():
        if callable(value):
            assert value.__doc__ and not value.__doc__.startswith(f"{value.__name__}("), name
