"""The stage behind `repeat` and `concatenate`: one input after another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from asyncdata._runtime.crew import Pending
from asyncdata._runtime.stage import Saved, Stage

if TYPE_CHECKING:
    from asyncdata._runtime.context import Context
    from asyncdata._runtime.place import Place


class Succession(Stage[Any]):
    """Each part is closed, its clean-up included, before the next is made."""

    kept = ("index", "produced")

    def __init__(self, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self.index = 0
        self.produced = False  # Whether the latest part gave an element.
        self.current: Stage[Any] | None = None

    def _part(self, index: int) -> Stage[Any] | None:
        """The stage of that part, or None after the last."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        return self.current is not None and self.current.busy

    async def _read(self, n: int) -> list[Any]:
        while True:
            if self.current is None:
                self.ended = True  # Stays so if the part cannot be made.
                self.current = self._part(self.index)
                if self.current is None:
                    return []
                self.ended = self.produced = False
            if items := await self.current.read(n):
                self.produced = True
                return items
            spent, self.current = self.current, None
            self.index += 1
            await spent.aclose()

    def _close(self, pending: Pending) -> None:
        if self.current is not None:
            self.current.close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["part"] = None if self.current is None else self.current.save()

    def _restore(self, saved: Saved) -> None:
        self.current = None
        if saved["part"] is not None:
            self.produced = True
            self.current = self._part(saved["index"])
            if self.current is not None:
                self.current.restore(saved["part"])
        super()._restore(saved)
