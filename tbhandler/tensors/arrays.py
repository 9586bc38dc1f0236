"""Bringing any framework's numbers to the host, without importing a framework."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tbhandler.tensors.shards import whole

MAX_ELEMENTS = 1 << 30


def is_instance(value: Any, module: str, name: str) -> bool:
    """isinstance, for a class whose module need not be loaded."""
    loaded = sys.modules.get(module)
    return isinstance(value, getattr(loaded, name, ()))


def is_torch(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_masked(value: Any) -> bool:
    """Whether it is a NumPy masked array that hides something."""
    return is_instance(value, "numpy.ma", "MaskedArray") and bool(value.mask.any())


def zero_where_masked(value: Any) -> Any:
    """For data in which zero means nothing, and whose type must stay: sound, labels, bytes."""
    return value.filled(0) if is_masked(value) else value


def check_size(shape: Sequence[int | None]) -> None:
    if math.prod(size or 0 for size in shape) > MAX_ELEMENTS:
        raise ValueError(
            f"shape {tuple(shape)} is past the limit of {MAX_ELEMENTS:,} elements; "
            "log a sample or a smaller version"
        )


def to_numpy(value: Any) -> np.ndarray:
    """A host array of real numbers, with at most one copy from the device. Masked ones are NaN."""
    if type(value) is np.ndarray and value.dtype.char in "efdBhil" and value.size <= MAX_ELEMENTS:
        return value
    if is_masked(value):
        check_size(value.shape)
        return np.where(value.mask, np.nan, to_numpy(value.data))
    if is_instance(value, "keras", "Variable"):
        value = value.value
    elif is_instance(value, "tensorflow", "IndexedSlices"):
        value = sys.modules["tensorflow"].convert_to_tensor(value)
    if isinstance(value, list | tuple) and value and _holds_tensors(value):
        check_size((len(value), *np.shape(value[0])) if hasattr(value[0], "shape") else ())
        return np.stack([to_numpy(item) for item in value])
    check_size(getattr(value, "shape", ()))
    value = whole(value)
    array = _torch_to_numpy(value) if is_torch(value) else np.asarray(value)
    if array.dtype.type.__module__ == "ml_dtypes":  # bfloat16, float8 and the like
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        kind = f" of {array.dtype.name}" if array.dtype.kind == "c" else ""
        raise TypeError(f"got {type(value).__name__}{kind}; expected real numbers in an array")
    return array


def _holds_tensors(items: Sequence[Any]) -> bool:
    first = items[0]
    if isinstance(first, list | tuple):
        return bool(first) and _holds_tensors(first)
    return hasattr(first, "shape") and not isinstance(first, np.generic)


def _torch_to_numpy(tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_floating_point() and tensor.dtype not in (torch.half, torch.float, torch.double):
        tensor = tensor.float()
    return tensor.numpy(force=True)
