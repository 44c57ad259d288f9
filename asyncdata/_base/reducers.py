"""How to pickle the elements for which a library's own way is wasteful or wrong.

Worker processes load this file without its package, so it imports nothing of ours.
"""

from __future__ import annotations

import sys
from operator import methodcaller
from typing import Any

# torch pickles tensors of these dtypes, but fails to load them again.
_UNLOADABLE = ("torch.uint16", "torch.uint32", "torch.uint64", "torch.float8", "torch.complex32")


def reduce_element(value: Any) -> Any:
    """For a pickler's `reducer_override`. A slice is pickled without the rest of its buffer."""
    library = type(value).__module__
    if library == "torch" and type(value).__name__ == "Tensor":
        return _reduce_tensor(value)
    if library == "pyarrow.lib" and hasattr(type(value), "get_total_buffer_size"):
        if value.get_total_buffer_size() > 2 * value.nbytes + 1024:
            indices = sys.modules["pyarrow"].array(range(len(value)), "int64")
            return value.take(indices).__reduce_ex__(5)
    elif library == "numpy" and isinstance(value, str | bytes) and value[-1:] in ("\0", b"\0"):
        return type(value), (value[:],)  # NumPy's own way drops trailing NULs.
    return NotImplemented


def tensor_from_array(tensor: Any) -> Any:
    """Reduces a plain tensor to a NumPy view, whose memory pickle can leave out. Not for storing."""
    torch = sys.modules["torch"]
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested
    if not is_plain or tensor.requires_grad or tensor.is_quantized or vars(tensor):
        return NotImplemented
    if tensor.is_conj() or tensor.is_neg() or not tensor.numel():
        return NotImplemented
    try:
        return torch.from_numpy, (tensor.detach().numpy(),)
    except TypeError:  # NumPy lacks its dtype.
        same_size = getattr(torch, f"int{8 * tensor.element_size()}")
        return methodcaller("view", tensor.dtype), (tensor.view(same_size),)
    except RuntimeError:  # This torch was built for another NumPy.
        return NotImplemented


def reduce_result(value: Any) -> Any:
    """As `reduce_element`, for a worker's results."""
    if type(value) is not getattr(sys.modules.get("torch"), "Tensor", None):
        return reduce_element(value)
    if (reduced := tensor_from_array(value)) is NotImplemented:
        return reduce_element(value)
    if value.is_contiguous():
        return reduced
    # Only contiguous memory is left out of a pickle. An image is often one that was permuted.
    order = sorted(range(value.ndim), key=value.stride, reverse=True)
    back = [order.index(axis) for axis in range(value.ndim)]
    return sys.modules["torch"].permute, (value.permute(order).contiguous(), back)


def _reduce_tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested or tensor.requires_grad:
        return NotImplemented
    size = tensor.element_size()
    if str(tensor.dtype).startswith(_UNLOADABLE):
        return methodcaller("view", tensor.dtype), (tensor.view(getattr(torch, f"int{8 * size}")),)
    if tensor.untyped_storage().nbytes() <= tensor.numel() * size:
        return NotImplemented
    copy = tensor.clone()
    vars(copy).update(vars(tensor))
    return copy.__reduce_ex__(5)
