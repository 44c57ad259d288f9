"""Restoring a state into a plan whose final `take` has a larger count, to make a run longer."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._base.errors import StateError
from asyncdata._ops.map import Map
from asyncdata._ops.take import Take
from asyncdata._plan.bases import OneToOne
from asyncdata._plan.node import Node
from asyncdata._plan.seeking import Saved
from asyncdata._stored.state import State


def _final_take(plan: Node) -> Take | None:
    """A take after which every stage gives one element for each that it gets."""
    while isinstance(plan, OneToOne | Map):
        plan = plan.input
    return plan if isinstance(plan, Take) else None


def _layers_down_to_take(saved: Saved) -> list[Saved]:
    """The nested states down to the take's, outermost first.

    Empty if the state lacks the take's input, as a version 1 state of a finished take does.
    """
    layers = [saved]
    while "left" not in layers[-1] and "input" in layers[-1]:
        layers.append(layers[-1]["input"])
    return layers if "input" in layers[-1] else []


def is_extendable(plan: Node, saved: Saved) -> bool:
    return _final_take(plan) is not None and (not saved or bool(_layers_down_to_take(saved)))


def extended(plan: Node, state: State) -> State:
    """The state as if it had been saved with the plan's own count, if that is larger."""
    if (take := _final_take(plan)) is None:
        return state
    at, entries = sum(node.written is not None for node in take.walk()) - 1, list(state.fingerprint)
    if at >= len(entries) or entries[at]["stage"] != "take" or entries[at]["count"] < 0:
        return state
    if (more := take.count - entries[at]["count"]) <= 0:
        return state
    if not is_extendable(plan, state.stage):
        raise StateError(
            f"the state was saved after take({entries[at]['count']}) had ended, without the position "
            "of its input, so it cannot go on to a larger take"
        )
    if layers := _layers_down_to_take(state.stage):
        layers[-1]["left"] += more
    for layer in layers:
        layer["ended"] = False
    entries[at] = take.entry()
    return replace(state, fingerprint=tuple(entries))
