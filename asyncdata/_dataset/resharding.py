"""Turning the states of all ranks into one rank's, for another number of shards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from asyncdata._base.errors import StateError
from asyncdata._ops.lanes.node import Lanes
from asyncdata._ops.lanes.states import merged
from asyncdata._ops.map import Map
from asyncdata._ops.noop import NoOp
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.shard import Shard
from asyncdata._plan.bases import PassThrough, UnaryNode
from asyncdata._plan.fingerprint import Fingerprint, check_fingerprint, fingerprint
from asyncdata._plan.node import Node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._stored.state import State


def state_for(plan: Node, states: Sequence[State]) -> State:
    ours = fingerprint(plan)
    if not (shards := [at for at, entry in enumerate(ours) if "num_shards" in entry]):
        if len(states) != 1:
            raise StateError(
                f"there are {len(states)} states, and this pipeline has no shard outside inner "
                "datasets: give each rank its own state"
            )
        check_fingerprint(states[0].fingerprint, ours)
        return states[0]
    at = shards[-1]
    own, is_lanes = [s for s in states if s.fingerprint == ours], ours[at]["stage"] == "lanes"
    if len(own) == 1 and (len(states) == 1 or not is_lanes):
        return own[0]
    if len(shards) > 1 and any(s.fingerprint[:at] != states[0].fingerprint[:at] for s in states):
        _refuse("the pipeline has more than one shard. Combine the datasets first, and shard once")
    try:
        for state in states:
            check_fingerprint(_comparable(state.fingerprint, at), _comparable(ours, at))
    except StateError as error:
        _refuse(f"only the shard and later batch sizes may differ, but {error}")
    ranks = _by_rank(states, at)
    if len({state.epoch for state in ranks}) > 1:
        _refuse("the ranks were saved in different epochs")
    if is_lanes:
        return _for_lanes(plan, ranks, own)
    if not all(state.is_cursor for state in ranks):
        obstacle = next((node for node in plan.walk() if not node.addressed(True)), None)
        why = "a rank had met an error" if obstacle is None else f"{obstacle.label} is not"
        _refuse(f"every stage has to be addressed by index, and {why}")
    if not any(state.stage for state in ranks):
        return ranks[0]
    return replace(ranks[0], stage=_merged_cursor(plan, [state.stage for state in ranks]))


def check_one_ranks_state(state: State, plan: Node) -> None:
    ours = fingerprint(plan)
    try:
        check_fingerprint(state.fingerprint, ours)
    except StateError as error:
        pairs = zip(state.fingerprint, ours, strict=False)
        if any(was.get("num_shards") != now.get("num_shards") for was, now in pairs):
            error.args = (f"{error}. To change that, pass the list of all ranks' states",)
        raise


def _refuse(reason: str) -> NoReturn:
    raise StateError(f"cannot resume with another number of shards: {reason}")


def _comparable(entries: Fingerprint, at: int) -> Fingerprint:
    """Without what may change along with the ranks: the shard's numbers and later batch sizes."""

    def without(entry: dict[str, Any], *names: str) -> dict[str, Any]:
        return {name: value for name, value in entry.items() if name not in names}

    shard = [without(entry, "num_shards", "index") for entry in entries[at : at + 1]]
    later = [without(e, "sizes") if e["stage"].endswith("batch") else e for e in entries[at + 1 :]]
    return [*entries[:at], *shard, *later]


def _by_rank(states: Sequence[State], at: int) -> list[State]:
    def numbers(state: State) -> tuple[int, int]:
        return state.fingerprint[at]["num_shards"], state.fingerprint[at]["index"]

    ranks = sorted(states, key=numbers)
    expected = [(len(ranks), index) for index in range(len(ranks))]
    if not ranks or list(map(numbers, ranks)) != expected:
        found = ", ".join("{1} of {0}".format(*numbers(state)) for state in ranks[:8])
        _refuse(f"it takes one state from every rank, and these are from shard {found or 'none'}")
    return ranks


def _for_lanes(plan: Node, ranks: list[State], own: list[State]) -> State:
    """Merges the states even if the number of ranks is the same, so a shared lane restores alike.

    The stages after `lanes` hold nothing, so any rank's state of them will do.
    """
    try:
        while not isinstance(plan, Lanes):
            if plan.inputs_per_output is None:
                _refuse(f"{plan.label} comes after lanes. Move it into the lanes")
            plan = plan.inputs[0]
        layers = [_layers_down_to_lanes(state.stage) for state in ranks]
    except StateError:
        if not own:
            raise
        return own[0]
    found = [each[-1] if "lanes" in each[-1] else None for each in layers]
    if not any(found):
        return ranks[0]
    first = next(at for at, each in enumerate(found) if each)
    stage = merged(plan, found)
    for layer in reversed(layers[first][:-1]):
        stage = {**layer, "input": stage}
    commits = {name: commit for state in ranks for name, commit in state.commits.items()}
    return replace(ranks[first], stage=stage, commits=commits)


def _layers_down_to_lanes(saved: Saved) -> list[Saved]:
    """The nested states, outermost first. The list stops early at a stage that had ended."""
    layers = [saved]
    while "input" in layers[-1]:
        layers.append(layers[-1]["input"])
    if any(layer.get(name) for layer in layers for name in ("held", "calls", "waiting")):
        _refuse(
            "a stage after lanes was holding elements that it could not give back. That happens "
            "just before an error that is not ignored, and with deterministic=False or max_wait"
        )
    return layers


def _merged_cursor(node: Node, cursors: list[Saved]) -> Saved:
    if isinstance(node, Shard) or (isinstance(node, NoOp) and isinstance(node.stands_for, Shard)):
        return _shard_cursor(node, cursors)
    if not isinstance(node, UnaryNode):
        _refuse(f"{node.label} comes after shard")
    if isinstance(node, PassThrough | Map):
        return _merged_cursor(node.input, cursors)
    if isinstance(node, Repeat) and len({cursor.get("index", 0) for cursor in cursors}) > 1:
        _refuse("the ranks are in different passes of repeat. Put repeat before shard")
    key = "part" if isinstance(node, Repeat) else "input"
    before = _merged_cursor(node.input, [cursor.get(key, {}) for cursor in cursors])
    return {**(cursors[0] or node.advanced({}, 0)[0]), key: before}


def _shard_cursor(node: UnaryNode, cursors: list[Saved]) -> Saved:
    """Restarts sharding at the first element that no rank consumed, and keeps that as `origin`."""
    counts = [cursor.get("position", 0) for cursor in cursors]
    if counts != sorted(counts, reverse=True) or counts[0] - counts[-1] > 1:
        _refuse(
            f"the ranks were saved at different steps, after {min(counts)} to {max(counts)} elements"
        )
    origin = cursors[0]  # One shard of one has no layer of its own.
    if len(cursors) > 1:
        origin, _ = node.input.advanced(origin.get("origin", {}), sum(counts))
    if isinstance(node, NoOp):
        return origin
    return moved_on({}, 0, input=origin, origin=origin, seen=0, unconfirmed=[])
