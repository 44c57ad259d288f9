"""Decoding any format with Pillow, with our errors for damaged and oversized pictures."""

from __future__ import annotations

import io
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._base.extras import require
from asyncdata._formats.images.boxes import Size

Image = require("PIL.Image", "image")
ImageFile = require("PIL.ImageFile", "image")


class _Source(io.BytesIO):
    ran_out = False

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.ran_out |= not data and size is not None and size > 0
        return data


def check_size(size: Size) -> None:
    """The limit is the one at which Pillow itself refuses a picture."""
    limit = Image.MAX_IMAGE_PIXELS
    if limit is not None and size.height * size.width > 2 * limit:
        raise _too_large(f"{size.width} by {size.height} pixels are more than {2 * limit:,}")


def _too_large(reason: object) -> DataLossError:
    return DataLossError(f"the picture is too large: {reason} (see PIL.Image.MAX_IMAGE_PIXELS)")


def decode(data: bytes, mode: str) -> Any:
    """A Pillow image."""
    source = _Source(data)
    try:
        image = Image.open(source)
        source.ran_out = False  # Some formats look for the end of the file as they are opened.
        image.load()
        # Many programs set this flag, with which Pillow fills in the rest of a cut file.
        if source.ran_out and ImageFile.LOAD_TRUNCATED_IMAGES:
            raise EOFError("the file ends too soon")
        return image if image.mode == mode else image.convert(mode)
    except Image.UnidentifiedImageError:
        raise DataLossError(f"no image that Pillow can open starts with {data[:12]!r}") from None
    except Image.DecompressionBombError as error:
        raise _too_large(error) from None
    except (MemoryError, Warning):
        raise
    except Exception as error:  # Pillow's readers raise many types.
        raise DataLossError(f"the image is cut off or damaged ({error})") from error
