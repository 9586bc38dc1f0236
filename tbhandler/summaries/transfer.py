"""Reading many scalars from a device at once."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tbhandler.summaries.arrays import is_instance, is_torch

_NOT_REAL_NUMBERS = ("complex", "string", "variant")
_frameworks: dict[type, str] = {}


def fetch_numbers(values: dict[Any, Any]) -> None:
    """Replace the one-element tensors in `values` by floats, in one transfer per device."""
    groups: dict[tuple[Callable[[list[Any]], list[float]], Any], list[Any]] = defaultdict(list)
    for key, value in values.items():
        framework = _frameworks.get(type(value)) or _find_framework(value)
        if framework == "keras":
            value = values[key] = value.value
            framework = _frameworks.get(type(value)) or _find_framework(value)
        if framework == "torch":
            if value.numel() == 1:
                groups[_fetch_torch, value.device].append(key)
        elif framework != "host" and _is_single_number(value):
            groups[_fetch_jax if framework == "jax" else _fetch_tensorflow, None].append(key)
    for (fetch, _), keys in groups.items():
        with suppress(Exception):  # then they are read one by one, which names the tag at fault
            values.update(zip(keys, fetch([values[key] for key in keys]), strict=True))


def _find_framework(value: Any) -> str:
    found = {
        "torch": is_torch(value),
        "keras": is_instance(value, "keras", "Variable"),
        "jax": is_instance(value, "jax", "Array"),
        "tensorflow": any(is_instance(value, "tensorflow", n) for n in ("Tensor", "Variable")),
    }
    name = _frameworks[type(value)] = next(filter(found.get, found), "host")
    return name


def _is_single_number(tensor: Any) -> bool:
    is_real = not getattr(tensor.dtype, "name", "").startswith(_NOT_REAL_NUMBERS)
    return is_real and all(size == 1 for size in tensor.shape)


def _fetch_torch(tensors: list[Any]) -> list[float]:
    torch = sys.modules["torch"]
    if any(tensor.ndim or tensor.dtype is not torch.float32 for tensor in tensors):
        if any(tensor.is_complex() for tensor in tensors):
            raise TypeError
        tensors = [tensor.reshape(()).float() for tensor in tensors]
    return [tensors[0].tolist()] if len(tensors) == 1 else torch.stack(tensors).tolist()


def _fetch_jax(tensors: list[Any]) -> list[float]:
    # No stacking: that is a computation, which every process of a job would have to join.
    return [float(array.item()) for array in sys.modules["jax"].device_get(tensors)]


def _fetch_tensorflow(tensors: list[Any]) -> list[float]:
    tf = sys.modules["tensorflow"]
    flat = [tf.reshape(tensor, []) if tensor.shape.rank else tensor for tensor in tensors]
    flat = [
        tensor if tensor.dtype is tf.float32 else tf.cast(tensor, tf.float32) for tensor in flat
    ]
    read = [tensor.value() if isinstance(tensor, tf.Variable) else tensor for tensor in flat]
    return tf.stack(read).numpy().tolist()
