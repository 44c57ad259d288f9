"""The methods of `Dataset` that join elements, or take them apart."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar, overload

from asyncdata._dataset.chaining import Chainable
from asyncdata._ops.batch import Batch
from asyncdata._ops.group import Buckets, Group, PadBucket
from asyncdata._ops.keyed import Keyed
from asyncdata._ops.map import Map
from asyncdata._ops.pack import Pack
from asyncdata._ops.unbatch import Unbatch
from asyncdata._ops.window import Window
from asyncdata._runtime import checks, limits
from asyncdata._runtime.call_spec import CallSpec
from asyncdata._runtime.collate import collate as default_collate
from asyncdata._runtime.padding import Padding, checked_shapes

if TYPE_CHECKING:
    from asyncdata._dataset.dataset import Dataset

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Batching(Chainable[T]):
    __slots__ = ()

    @overload
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: None = None,
        max_wait: float | None = None,
    ) -> Dataset[Any]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: Callable[[list[T]], Awaitable[U]],
        max_wait: float | None = None,
    ) -> Dataset[U]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: Callable[[list[T]], U],
        max_wait: float | None = None,
    ) -> Dataset[U]: ...
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: Callable[[list[T]], Any] | None = None,
        max_wait: float | None = None,
    ) -> Dataset[Any]:
        """Stacks runs of `batch_size` elements, holding one partial batch.

        Numbers, lists of numbers and arrays become NumPy arrays, and torch tensors tensors, through
        mappings, tuples and dataclasses. Anything else becomes a list, as do numbers that no dtype
        holds exactly. Masks and mapping types are kept. Unequal shapes are an error that names the
        field. `collate` replaces all that, and `collate=list` keeps the elements as they are. With
        `max_wait`, a partial batch leaves that many seconds after its first element came. An error
        before this stage passes at once, and the partial batch stays.
        """
        batch = Batch(
            self._node,
            (checks.integer("batch_size", batch_size, 1),),
            checks.flag("drop_remainder", drop_remainder),
            default_collate if collate is None else list,
            None if max_wait is None else checks.non_negative("max_wait", max_wait),
        )
        if collate is None or collate is list:
            return self._then(batch)
        call = CallSpec(collate, argument="collate")
        return self._then(batch)._then(Map(batch, call, name=call.label("collate")))

    def padded_batch(
        self,
        batch_size: int,
        *,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
    ) -> Dataset[Any]:
        """As `batch`, but it first pads each field at its end, by default with zeros to the longest.

        `padded_shapes` and `padding_values` are one value for every field, or a nest like the
        element. A shape is a list: `[128]`, `[None]` for the batch's longest, `[]` for a scalar.
        An element larger than its shape is an error, never cut. So is a padding value that the
        field's dtype would change, though a float may become the nearest float.
        """
        sizes = (checks.integer("batch_size", batch_size, 1),)
        drop_remainder = checks.flag("drop_remainder", drop_remainder)
        padding = Padding(checked_shapes(padded_shapes), padding_values)
        return self._then(Batch(self._node, sizes, drop_remainder, padding, name="padded_batch"))

    def unbatch(self) -> Dataset[Any]:
        """The rows of each element, in order, holding one batch.

        The rows of a DataFrame or an Arrow table are dicts. An element whose first axes differ in
        length is a `ValueError` in its place.
        """
        return self._then(Unbatch(self._node))

    def rebatch(
        self, batch_size: int | Sequence[int], *, drop_remainder: bool = False
    ) -> Dataset[Any]:
        """`unbatch`, then `batch`, with their order, memory and errors.

        A list of sizes is used in rotation.
        """
        given = batch_size if isinstance(batch_size, Iterable) else [batch_size]
        if not (sizes := checks.integers("batch_size", given, 1, limits.COUNT)):
            raise ValueError("batch_size must not be empty")
        drop_remainder = checks.flag("drop_remainder", drop_remainder)
        rows = Unbatch(self._node)
        return self._then(Batch(rows, sizes, drop_remainder, default_collate, name="rebatch"), 2)

    def bucket_by_sequence_length(
        self,
        length_fn: Callable[[T], int | Awaitable[int]],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        *,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset[Any]:
        """Padded batches of elements of like length, holding a partial batch for each bucket.

        A length belongs to the bucket numbered by how many boundaries are at or below it. A batch
        leaves when it is full, and the partial ones at the end, shortest first. With
        `pad_to_bucket_boundary` it is padded to its boundary minus 1, and a length at or past the
        last boundary is an error.
        """
        boundaries = checks.integers("bucket_boundaries", bucket_boundaries, 0)
        sizes = checks.integers("bucket_batch_sizes", bucket_batch_sizes, 1)
        if any(earlier > later for earlier, later in pairwise(boundaries)):
            raise ValueError("bucket_boundaries must be in rising order")
        if len(sizes) != len(boundaries) + 1:
            raise ValueError(
                f"bucket_batch_sizes must have {len(boundaries) + 1} entries, one more than the "
                f"boundaries, not {len(sizes)}"
            )
        lengths = Keyed(self._node, CallSpec(length_fn, argument="length_fn"), "length_fn")
        buckets = Buckets(lengths, boundaries, sizes, checks.flag("drop_remainder", drop_remainder))
        fixed = checks.flag("pad_to_bucket_boundary", pad_to_bucket_boundary)
        if fixed:
            checks.integers("bucket_boundaries", boundaries, 0, limits.AXIS)
        pad = CallSpec(PadBucket(padding_values, boundaries if fixed else None))
        return self._then(Map(buckets, pad, name="pad"), 3)

    def group_by_window(self, key_fn: Callable[[T], object], window_size: int) -> Dataset[list[T]]:
        """Lists of `window_size` elements with one key, holding a partial list for each key.

        A list leaves when it is full, and the partial ones at the end, in the order of their keys.
        An error passes at once, and the partial lists stay.
        """
        keyed = Keyed(self._node, CallSpec(key_fn, argument="key_fn"), "key_fn")
        return self._then(Group(keyed, checks.integer("window_size", window_size, 1)), 2)

    def window(
        self, size: int, shift: int | None = None, stride: int = 1, *, drop_remainder: bool = False
    ) -> Dataset[list[T]]:
        """Lists of `size` elements, `stride` apart, one starting every `shift` (by default `size`).

        It holds one window's span. `drop_remainder` drops the short ones at the end. An earlier
        stage's error passes at once, and takes no place in a window.
        """
        size = checks.integer("size", size, 1)
        return self._then(
            Window(
                self._node,
                size,
                size if shift is None else checks.integer("shift", shift, 1),
                checks.integer("stride", stride, 1),
                checks.flag("drop_remainder", drop_remainder),
            )
        )

    def pack(
        self, length: int, *, padding_value: float = 0, split: bool = True
    ) -> Dataset[dict[str, Any]]:
        """Lays sequences end to end, in order, in rows of `length`, holding one partial row.

        A row is `{"tokens", "segment_ids", "positions"}`. Its segments count from 1, with 0 for
        padding, and positions from 0 in each. A sequence that does not fit goes on in the next
        row. With `split=False` it moves there whole, and one longer than a row is an error.
        """
        checks.real("padding_value", padding_value)
        length = checks.integer("length", length, 1, limits.AXIS)
        return self._then(Pack(self._node, length, padding_value, checks.flag("split", split)))
