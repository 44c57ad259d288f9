"""How far a pass of `distribute` has come, and its saved form."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from asyncdata._base.errors import Failure, StateError
from asyncdata._plan.node import Node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.ledger import NoStateBeforeFailureError
from asyncdata._runtime.run import Run
from asyncdata._service.ray.dealing import AssignedPieces, Claim
from asyncdata._service.ray.shares import Chunk, Position, Share
from asyncdata._service.ray.splitting import ends_with_its_pieces
from asyncdata._service.ray.worker import Found
from asyncdata._stored.state import StateDict

_CHUNKS_TO_REWIND = 64


class Progress:
    """The shares, and the chunks that have come from them and are not given yet."""

    def __init__(
        self, plan: Node, workers: int, sharding: str, can_be_redone: bool, seeds: list[int]
    ) -> None:
        self.seeds = seeds  # Those that were drawn: all shares have to see the same source.
        self.first_workers = 0  # Until the first read.
        self.dealt = AssignedPieces()
        self.found = Found({}, {})
        self.queued: Counter[Share] = Counter()
        self._plan, self._workers, self._sharding = plan, workers, sharding
        self._can_be_redone = can_be_redone
        self._shares: list[Share] = []
        self._made = 0  # The shares so far, with those that have ended.
        self._latest_workers = 0  # Of the latest run that has read anything.
        self._chunks: deque[Chunk | Failure] = deque()
        # To rewind: the latest chunks that have been given, without their elements.
        self._given: deque[Chunk] = deque(maxlen=_CHUNKS_TO_REWIND)

    def shares_to_run(self, run: Run) -> tuple[list[Share], set[int]]:
        """Fits the shares to the workers. Also gives the numbers of those that take no new pieces."""
        workers, shares = self._workers, self._shares
        if not self.first_workers:
            self.first_workers = more = workers
        elif self._sharding == "static":
            more = 0
            if workers > self.first_workers:
                run.warn(
                    "idle workers",
                    f"the state has {self.first_workers} static shards, so distribute uses no more "
                    'workers than that until the next epoch. With sharding="dynamic" it would',
                )
        elif self._sharding == "off":
            more = workers - self._made
        else:
            more = workers - max(self._latest_workers, len(shares)) if shares else 0
        for _ in range(more):
            shares.append(Share(self._made, Position()))
            self._made += 1
        self._latest_workers = workers
        if self._sharding != "dynamic" or not ends_with_its_pieces(self._plan):
            return shares, set()
        staying, leaving = shares[:workers], shares[workers:]
        return leaving + staying, {share.number for share in leaving}

    def add(
        self,
        share: Share,
        outputs: list[Any],
        claims: Sequence[Claim],
        state: StateDict | None,
        found: Found,
        now: float,
    ) -> None:
        for claim in claims:
            self.dealt.add(share.number, claim)
        self.found.listings.update(found.listings)
        self.found.commits.update(found.commits)
        if outputs:
            self._chunks.append(Chunk(share, outputs, claims, now))
            self.queued[share] += 1
        elif earlier := [e for e in self._given if e.share is share] + self._chunks_of(share):
            earlier[-1].claims = [*earlier[-1].claims, *claims]
        if state is not None:
            share.position = Position(state)
        elif outputs or claims:
            share.position = share.position.after(outputs, claims)

    def add_error(self, failure: Failure) -> None:
        """For an error that is no share's output. A state leaves it out."""
        self._chunks.append(failure)

    def next_chunk(self, elements_first: bool) -> Chunk | Failure | None:
        """With `elements_first`, a share that has only failures to give comes after the others."""
        for chunk in self._chunks if elements_first else ():
            if isinstance(chunk, Chunk) and chunk.has_element:
                return self._chunks_of(chunk.share)[0]
        return self._chunks[0] if self._chunks else None

    def has_element(self, share: Share) -> bool:
        return any(chunk.has_element for chunk in self._chunks_of(share))

    def take(self, chunk: Chunk | Failure, n: int) -> list[Any] | Failure:
        taken = chunk if isinstance(chunk, Failure) else chunk.take(n)
        if isinstance(chunk, Failure) or chunk.taken == len(chunk.outputs):
            self._chunks.remove(chunk)
            if isinstance(chunk, Chunk):
                self.queued[chunk.share] -= 1
                if self._can_be_redone:
                    chunk.outputs = [e if isinstance(e, Failure) else None for e in chunk.outputs]
                    self._given.append(chunk)
        return taken

    def _chunks_of(self, share: Share) -> list[Chunk]:
        return [each for each in self._chunks if isinstance(each, Chunk) and each.share is share]

    def _may_redo(self, share: Share, position: Position) -> bool:
        """Not after an error, which may not recur, or a repeated call, whose output moves."""
        has_errors = position.failed or position.again or share.open_failures()
        return self._can_be_redone and not has_errors

    def needs_state(self, share: Share, drain: bool) -> bool:
        if share.ended or self._may_redo(share, share.position):
            return False
        return drain or share.position.skip > 0

    def saved(self, back: int = 0) -> Saved | None:
        """As it was `back` elements ago, or None if that cannot be told."""
        if (taken_then := self._taken_before(back)) is None:
            return None
        shares, outputs = [], []
        for share in self._shares:
            given = [each for each in self._given if each.share is share and each in taken_then]
            chunks = given + self._chunks_of(share)
            taken = taken_then.get(chunks[0], chunks[0].taken) if chunks else 0
            if (position := self._position_before(share, chunks, taken)) is None:
                if given:
                    return None
                rest = [each for chunk in chunks for each in chunk.outputs][taken:]
                outputs += [e for e in rest if not (isinstance(e, Failure) and e.call is not None)]
                position = self._latest_position(share)
            if position is not None:
                shares.append({"number": share.number, **position._asdict()})
        return {
            "shares": shares,
            "outputs": outputs,
            "made": self._made,
            "workers": self._latest_workers,
            "first_workers": self.first_workers,
            "seeds": self.seeds,
            "dealt": self.dealt.saved(),
            **self.found._asdict(),
        }

    def _taken_before(self, back: int) -> dict[Chunk, int] | None:
        """For each chunk that gave some of the last `back` elements: how many it had given before."""
        begun = [each for each in self._chunks if isinstance(each, Chunk) and each.taken]
        if back and any(each.taken and not each.has_element for each in begun):
            return None  # Other chunks may have been given ahead of its failures.
        taken = {}
        for chunk in [*begun, *reversed(self._given)]:
            if not back:
                break
            taken[chunk] = max(0, chunk.taken - back)
            back -= chunk.taken - taken[chunk]
        return None if back else taken

    def _position_before(self, share: Share, chunks: list[Chunk], taken: int) -> Position | None:
        """One from which the chunks are made again, so that the state need not store them."""
        if not chunks:
            return None
        claims = [claim for chunk in chunks for claim in chunk.claims]
        position = chunks[0].before.after(chunks[0].outputs[:taken], claims)
        return position if self._may_redo(share, position) else None

    def _latest_position(self, share: Share) -> Position | None:
        position, again = share.position, share.open_failures()
        if share.ended and not again:
            return None
        if position.skip and not self._may_redo(share, position):
            if isinstance(share.refusal, NoStateBeforeFailureError):
                raise NoStateBeforeFailureError(*share.refusal.args)
            if share.refusal is not None:
                raise StateError(f"cannot save stage distribute: in a worker: {share.refusal}")
            raise NoStateBeforeFailureError(
                f"cannot save stage distribute: worker {share.number} has stopped since its last "
                "state. Restore an earlier one"
            )
        return position._replace(again=(*position.again, *again))

    def restore(self, saved: Saved) -> None:
        """Restores all but `saved["outputs"]`, which the stage holds itself."""
        self._made, self._latest_workers = saved["made"], saved["workers"]
        self.first_workers, self.seeds = saved["first_workers"], saved["seeds"]
        self.dealt = AssignedPieces(saved["dealt"])
        self.found = Found(saved["listings"], saved["commits"])
        self._shares = [
            Share(each["number"], Position(*(each[name] for name in Position._fields)))
            for each in saved["shares"]
        ]
