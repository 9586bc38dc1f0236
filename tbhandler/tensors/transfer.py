"""Scalars on a device: keeping one without reading it, and reading many at once."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import Any

from tbhandler.tensors.arrays import is_instance, is_torch
from tbhandler.tensors.shards import whole

_NOT_REAL_NUMBERS = ("complex", "string", "variant")
_frameworks: dict[type, str] = {}


def is_device_scalar(value: Any) -> bool:
    """Whether it is a framework's tensor of one element."""
    return _is_one_number(_framework(value), value)


def snapshot(scalar: Any) -> Any:
    """A device scalar's present value, safe from later changes. It stays on its device."""
    framework = _framework(scalar)
    if framework == "torch":
        return scalar.detach().clone()
    if framework == "jax":  # never changed, but a jitted step deletes what is donated to it
        return _jax_copier()(scalar if scalar.is_fully_addressable else scalar.addressable_data(0))
    if framework == "keras":
        return snapshot(scalar.value)
    return scalar.read_value() if is_instance(scalar, "tensorflow", "Variable") else scalar


def fetch_numbers(*mappings: dict[Any, Any]) -> None:
    """Replace the device scalars in the mappings by floats, in one transfer per device."""
    groups: dict[tuple[str, Hashable], list[tuple[dict[Any, Any], Any]]] = defaultdict(list)
    for values in mappings:
        for key, value in values.items():
            framework = _framework(value)
            if framework == "keras":
                value = values[key] = value.value
                framework = _framework(value)
            if _is_one_number(framework, value):
                device = value.device if framework == "torch" else None
                groups[framework, device].append((values, key))
    for (framework, _), places in groups.items():
        with suppress(Exception):  # then they are read one by one, which names the tag at fault
            numbers = _fetch(framework, [values[key] for values, key in places])
            for (values, key), number in zip(places, numbers, strict=True):
                values[key] = number


def _framework(value: Any) -> str:
    name = _frameworks.get(type(value))
    if name is None:
        found = {
            "torch": is_torch(value),
            "keras": is_instance(value, "keras", "Variable"),
            "jax": is_instance(value, "jax", "Array"),
            "tensorflow": any(is_instance(value, "tensorflow", n) for n in ("Tensor", "Variable")),
        }
        name = _frameworks[type(value)] = next(filter(found.get, found), "host")
    return name


def _is_one_number(framework: str, value: Any) -> bool:
    if framework == "torch":
        return bool(value.numel() == 1)
    if framework == "host" or getattr(value.dtype, "name", "").startswith(_NOT_REAL_NUMBERS):
        return False
    return all(size == 1 for size in value.shape)


@cache
def _jax_copier() -> Callable[[Any], Any]:
    jax = sys.modules["jax"]
    return jax.jit(jax.numpy.copy)  # a fifth of the eager call's cost


def _fetch(framework: str, tensors: list[Any]) -> list[float]:
    fetchers = {"torch": _fetch_torch, "jax": _fetch_jax, "tensorflow": _fetch_tensorflow}
    return fetchers[framework](tensors)


def _fetch_torch(tensors: list[Any]) -> list[float]:
    torch = sys.modules["torch"]
    tensors = [tensor if type(tensor) is torch.Tensor else whole(tensor) for tensor in tensors]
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
