"""`decode_image`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError
from asyncdata._base.extras import check_installed
from asyncdata._base.text import printable
from asyncdata._formats.images import boxes
from asyncdata._formats.images.boxes import Box, Size
from asyncdata._formats.images.reading import folder_options, read_image
from asyncdata._plan.call_spec import BatchRowOf, PureFunction
from asyncdata._plan.identity import arguments_of
from asyncdata._storage.urls import shown

_LONGEST_SIDE = 65_535  # As in a JPEG.


@cache
def _pixels() -> Any:
    """Importing the libraries takes long, so it is left to the first call's thread."""
    from asyncdata._formats.images import pixels

    return pixels


@dataclasses.dataclass(frozen=True)
class ImageDecoder(PureFunction):
    __name__ = "decode_image"
    _releases_gil = _groups_calls = True

    size: tuple[int, int] | None = None
    crop: str | None = None
    flip: bool = False
    field: str | None = None
    mode: str = "RGB"

    def __call__(self, element: Any, generator: Any = None) -> Any:
        try:
            return self._call_group([element], [generator], _no_row)[0]
        except DataLossError as error:
            if isinstance(source := self._source(element), str | os.PathLike):
                error.args = (f"{printable(shown(os.fsdecode(source)))}: {error}",)
            raise

    def _call_many(self, inputs: list[Any]) -> list[Any]:
        return self._call_group(inputs, [None] * len(inputs), _no_row)

    def _call_group(self, inputs: list[Any], draws: list[Any], row: BatchRowOf) -> list[Any]:
        sources = list(map(self._source, inputs))
        numbers = list(map(self._draws, draws))
        pixels = _pixels()
        pictures = [
            pixels.Picture(_bytes_of(source), partial(self._box, own), self.flip and own[-1] < 0.5)
            for source, own in zip(sources, numbers, strict=True)
        ]
        path, size = "" if self.field is None else f"[{self.field!r}]", self.size
        arrays: list[Any] = pixels.to_arrays(
            pictures, self.mode, size and Size(*size), lambda at, *array: row(at, path, *array)
        )
        if self.field is None:
            return arrays
        return [{**each, self.field: array} for each, array in zip(inputs, arrays, strict=True)]

    def _source(self, element: Any) -> Any:
        if self.field is None:
            return element
        if not isinstance(element, Mapping):
            kind = type(element).__name__
            raise TypeError(f"decode_image(field={self.field!r}) takes a dict, not {kind}")
        if self.field not in element:
            raise KeyError(f"decode_image: no field {self.field!r} among {list(element)}")
        return element[self.field]

    def _draws(self, generator: Any) -> Sequence[float]:
        if self.crop != "random" and not self.flip:
            return ()
        if not hasattr(generator, "random"):
            raise TypeError(
                'with crop="random" or flip=True, decode_image draws: give it to random_map, or '
                "pass a NumPy generator as its second argument"
            )
        draws: list[float] = generator.random(boxes.DRAWS + 1).tolist()
        return draws

    def _box(self, draws: Sequence[float], picture: Size) -> Box:
        if self.crop is None or self.size is None:
            return boxes.whole_box(picture)
        if self.crop == "center":
            return boxes.center_box(picture, self.size[1] / self.size[0])
        return boxes.random_box(picture, draws)

    def _outline(self) -> Any:
        return arguments_of(self)

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A worker process has called no `image_folder`, so its copy brings their options."""
        return vars(self), folder_options.copy()

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        folder_options.update(state[1])


def _no_row(*_: object) -> None:
    return None


def _bytes_of(source: Any) -> bytes:
    if isinstance(source, str | os.PathLike):
        return read_image(os.fsdecode(source))
    if isinstance(source, bytes):
        return source
    is_byte_array = getattr(source, "ndim", 0) == 1 and getattr(source, "itemsize", 0) == 1
    if isinstance(source, bytearray) or is_byte_array:
        return bytes(source)
    hint = f": name one of {list(source)} as its field" if isinstance(source, Mapping) else ""
    raise TypeError(f"decode_image takes bytes or a path, not {type(source).__name__}{hint}")


def _checked_size(size: Any) -> tuple[int, int]:
    given = size if isinstance(size, tuple | list) else (size, size)
    if len(given) != 2:
        raise ValueError(f"size must be an integer or (height, width), not {size!r}")
    height, width = checks.integers("size", given, 1, _LONGEST_SIDE)
    return height, width


def decode_image(
    size: int | tuple[int, int] | None = None,
    *,
    crop: Literal["center", "random"] | None = None,
    flip: bool = False,
    field: str | None = None,
    mode: Literal["RGB", "L", "RGBA"] = "RGB",
) -> Callable[..., Any]:
    """A pure function from encoded bytes or a path to a uint8 array of (height, width, channels).

    With `field`, it takes a dict and replaces that field. `size` is an int or `(height, width)`.
    `crop=None` stretches, "center" keeps the proportions and cuts the rest, and "random" takes 8% to
    100% of the area at a ratio of 3/4 to 4/3. `flip` mirrors half of the pictures. Those two draw, so
    they go in `random_map`, or take a NumPy generator as the second argument.

    Resizing is antialiased and bilinear, and an EXIF orientation is not applied. A cut file is a
    `DataLossError`, and so is a picture of more than twice `PIL.Image.MAX_IMAGE_PIXELS`.

    >>> from PIL import Image
    >>> Image.new("RGB", (500, 375)).save("a.jpg")
    >>> ad.decode_image(224, crop="center")("a.jpg").shape
    (224, 224, 3)
    """
    decoder = ImageDecoder(
        None if size is None else _checked_size(size),
        checks.one_of("crop", crop, (None, "center", "random")),
        checks.flag("flip", flip),
        checks.optional_instance("field", field, str),
        checks.one_of("mode", mode, ("RGB", "L", "RGBA")),
    )
    if crop is not None and size is None:
        raise ValueError(f"crop={crop!r} needs a size")
    for module in ("PIL", "simplejpeg", "cykooz_resizer"):
        check_installed(module, "image")
    return decoder
