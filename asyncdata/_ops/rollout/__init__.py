"""`rollout`: batches of results whose calls began at most `max_lag` updates ago."""

from asyncdata._ops.rollout import stage
from asyncdata._ops.rollout.node import Rollout

__all__ = ["Rollout", "stage"]
