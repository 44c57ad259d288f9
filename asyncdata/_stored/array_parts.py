"""What counts in the `value_key` of an array, a table or an image: its values, and not its layout.

None of these libraries is imported unless a value of its own has come.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Buffer(NamedTuple):
    data: Any  # Contiguous memory, which is hashed where it lies.


def reader(kind: type) -> tuple[str, Callable[[Any], list[Any]]] | None:
    """The name of a type in keys, and the function that gives the parts of its values."""
    for module, name, parts_of in _READERS:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return f"{module}.{name}", parts_of
    return None


def _numpy(array: Any) -> list[Any]:
    import numpy as np

    array = np.asarray(array)
    dtype = array.dtype
    if dtype.names:  # There may be padding between the fields.
        return [array.shape, [(name, array[name]) for name in dtype.names]]
    if dtype.hasobject or dtype.kind == "T":
        return [dtype.kind, array.shape, array.ravel().tolist()]
    if dtype.char in "gG":  # Long doubles have padding too.
        return [dtype.char, array.shape, list(map(str, array.flat))]
    if dtype.byteorder == ">":
        dtype = dtype.newbyteorder("<")
    flat = np.ascontiguousarray(array, dtype).reshape(-1)
    name = dtype.name if dtype.kind == "V" else dtype.str  # bfloat16 and its like are of kind V.
    return [name, array.shape, Buffer(flat.view(np.uint8) if flat.nbytes else b"")]


def _masked(array: Any) -> list[Any]:
    mask = sys.modules["numpy.ma"].getmaskarray(array)
    return [mask, array.filled() if array.dtype.names else array.data[~mask]]


def _tensor(tensor: Any) -> list[Any]:
    torch = sys.modules["torch"]
    dense = tensor.detach().cpu()
    dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
    flat = dense.resolve_conj().resolve_neg().contiguous()
    # A tensor of one element counts as contiguous whatever its stride, which `view` refuses.
    data = flat.as_strided((flat.numel(),), (1,)).view(torch.uint8).numpy()
    return [str(tensor.dtype), str(tensor.layout), tuple(tensor.shape), Buffer(data)]


def _arrow(array: Any) -> list[Any]:
    """Slicing, chunks, the order of a dictionary and the bytes under a null do not count."""
    pa = sys.modules["pyarrow"]
    kind, types = array.type, pa.types
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(kind, pa.BaseExtensionType):
        return [str(kind), array.storage]
    if types.is_dictionary(kind):
        return [str(kind), array.dictionary_decode()]
    if types.is_map(kind):
        return ["map", array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))]
    if str(kind) in ("string_view", "binary_view"):
        return [str(kind), array.cast(pa.large_binary())]
    if types.is_null(kind) or types.is_union(kind) or types.is_run_end_encoded(kind):
        return [str(kind), array.to_pylist()]
    if not array.null_count:
        return [len(array), None, *_arrow_values(array)]
    valid = array.is_valid()
    return [len(array), valid, *_arrow_values(array.filter(valid))]


def _arrow_values(array: Any) -> list[Any]:
    """For an array with no nulls."""
    import numpy as np

    pa, kind = sys.modules["pyarrow"], array.type
    if pa.types.is_struct(kind):
        return ["struct", [field.name for field in kind], array.flatten()]
    if pa.types.is_fixed_size_list(kind):
        return ["fixed_size_list", kind.list_size, array.flatten()]
    if pa.types.is_nested(kind):
        return [str(kind).partition("<")[0], array.value_lengths(), array.flatten()]
    if not len(array):
        return [str(kind)]
    if pa.types.is_boolean(kind):
        return ["bool", array.to_numpy(zero_copy_only=False)]
    start, stop, buffers = array.offset, array.offset + len(array), array.buffers()
    if len(buffers) == 2:
        width = kind.bit_width // 8
        return [str(kind), Buffer(memoryview(buffers[1])[start * width : stop * width])]
    offset_type = np.int64 if str(kind).startswith("large") else np.int32
    offsets = np.frombuffer(buffers[1], offset_type, stop + 1)[start:]
    data = memoryview(buffers[2] or b"")[offsets[0] : offsets[-1]]
    return [str(kind), np.diff(offsets), Buffer(data)]


def _arrow_table(table: Any) -> list[Any]:
    return [table.num_rows, table.schema.names, table.columns]


def _pandas_values(column: Any) -> list[Any]:
    """For a Series, an Index or an extension array."""
    import numpy as np

    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return [np.asarray(column)]
    array = getattr(column, "array", column)
    if isinstance(dtype, sys.modules["pandas"].CategoricalDtype):
        return ["category", dtype.ordered, dtype.categories, array.codes]
    missing = np.asarray(array.isna())
    present = array[~missing]
    return [str(dtype), missing, present.asi8 if hasattr(present, "asi8") else present.tolist()]


def _series(series: Any) -> list[Any]:
    name = series.name  # A row's is Python's integer or NumPy's, by the class of the frame's index.
    plain = name.item() if isinstance(name, sys.modules["numpy"].number) else name
    return [plain, series.index, *_pandas_values(series)]


def _frame(frame: Any) -> list[Any]:
    return [frame.columns, frame.index, [_pandas_values(column) for _, column in frame.items()]]


def _image(image: Any) -> list[Any]:
    if not getattr(image, "is_animated", False):
        return _image_frame(image)
    shown, frames = image.tell(), []
    for number in range(image.n_frames):
        image.seek(number)
        frames.append([image.convert("RGBA").tobytes(), image.size, image.info.get("duration")])
    image.seek(shown)
    return [shown, frames]


def _image_frame(image: Any) -> list[Any]:
    pixels = Buffer(image.tobytes())  # First, since loading can add to `info`.
    return [image.mode, image.size, pixels, image.getpalette(), image.info]


_READERS: list[tuple[str, str, Callable[[Any], list[Any]]]] = [
    ("numpy.ma", "MaskedArray", _masked),
    ("numpy", "ndarray", _numpy),
    ("numpy", "generic", _numpy),
    ("torch", "Tensor", _tensor),
    ("jax", "Array", _numpy),
    ("pyarrow", "Array", _arrow),
    ("pyarrow", "ChunkedArray", _arrow),
    ("pyarrow", "Table", _arrow_table),
    ("pyarrow", "RecordBatch", _arrow_table),
    ("pyarrow", "Scalar", lambda it: [sys.modules["pyarrow"].repeat(it, 1)]),
    ("pandas", "DataFrame", _frame),
    ("pandas", "Series", _series),
    ("pandas", "Index", lambda it: [list(it.names), *_pandas_values(it)]),
    ("pandas.api.extensions", "ExtensionArray", _pandas_values),
    ("PIL.Image", "Image", _image),
]
