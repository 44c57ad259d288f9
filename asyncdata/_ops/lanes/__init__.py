"""`lanes`: several inner datasets, whose rows make the same global batches on any number of ranks."""

from asyncdata._ops.lanes.node import Lanes
from asyncdata._ops.lanes.stage import LanesStage
from asyncdata._stages.stage import runs

runs(Lanes)(LanesStage)
