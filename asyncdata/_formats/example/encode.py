"""`encode_example`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from asyncdata._formats.example.messages import messages

_TEXT = (str, bytes, bytearray, memoryview)


def encode_example(features: Mapping[str, Any]) -> bytes:
    """A serialized `tf.train.Example`, from a dict of values, lists or arrays.

    Integers and bools are stored as int64, floats as float32, and `str` as UTF-8 bytes. Arrays are
    flattened. Anything else is an error that names the key.

    >>> ad.parse_example()(ad.encode_example({"label": 3, "name": "cat"}))
    {'label': array([3]), 'name': [b'cat']}
    """
    if not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict, not {type(features).__name__}")
    example = messages().Example()
    for key, value in features.items():
        if not isinstance(key, str):
            raise TypeError(f"a feature's key must be a str, not {key!r}")
        try:
            _fill(example.features.feature[key], value)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot encode feature {key!r}: {error}") from None
    encoded: bytes = example.SerializeToString(deterministic=True)
    return encoded


def _fill(feature: Any, value: Any) -> None:
    import numpy as np

    if isinstance(value, _TEXT):
        value = [value]
    # As objects, since NumPy's strings drop trailing zero bytes and its floats round large ints.
    array = np.asarray(value, object if isinstance(value, list | tuple | int) else None)
    values, kind = array.ravel().tolist(), str(array.dtype.kind)
    if kind == "O":
        if not values:
            return
        kind = _kind_of(values)
    if kind in "biu":
        feature.int64_list.value.extend(map(int, values))
    elif kind == "f":
        feature.float_list.value.extend(map(float, values))
    elif kind in "SU":
        feature.bytes_list.value.extend(
            v.encode() if isinstance(v, str) else bytes(v) for v in values
        )
    else:
        raise TypeError(f"an Example cannot hold {array.dtype}")


def _kind_of(values: list[Any]) -> str:
    import numpy as np

    types = set(map(type, values))
    whole = (int, np.integer, np.bool_)
    for kind, allowed in (("S", _TEXT), ("i", whole), ("f", (*whole, float, np.floating))):
        if all(issubclass(each, allowed) for each in types):
            return kind
    names = " and ".join(sorted(each.__name__ for each in types))
    raise TypeError(f"it must hold only numbers or only strings, in a regular shape, not {names}")
