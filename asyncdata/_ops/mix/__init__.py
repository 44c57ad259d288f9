"""`mix` by name, by size or on a schedule. A list with fixed weights is in `choose.py`."""

from asyncdata._ops.mix import stage
from asyncdata._ops.mix.node import SourceMix
from asyncdata._ops.mix.sized import Sized

__all__ = ["Sized", "SourceMix", "stage"]
