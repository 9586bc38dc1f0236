"""Scalars, and the event that carries several of them."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.tensors.arrays import to_numpy


def to_number(value: Any) -> float:
    """A number or a one-element tensor as a float."""
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    if not hasattr(value, "shape") and not isinstance(value, list | tuple):
        raise TypeError(
            f"got a {type(value).__name__}; expected a number, a str, or a summary such as "
            "Histogram or Image"
        )
    shape = tuple(value.shape if hasattr(value, "shape") else to_numpy(value).shape)
    if any(size != 1 for size in shape):
        raise ValueError(
            f"got shape {shape}, but a scalar is one number; "
            "take its mean, or wrap it in Histogram or Image"
        )
    return float(to_numpy(value).item())


class ScalarEvent:
    """One protobuf message, refilled for each write of the same tags. Not thread-safe."""

    __slots__ = ("_event", "_values")

    def __init__(self, tags: Iterable[str]) -> None:
        self._event = Event()
        self._values = [self._event.summary.value.add(tag=tag) for tag in tags]

    def encode(self, step: int, wall_time: float, scalars: Iterable[float]) -> bytes:
        event = self._event
        event.wall_time = wall_time
        event.step = step
        for value, scalar in zip(self._values, scalars):  # noqa: B905 - `strict` is slow
            value.simple_value = scalar
        return event.SerializeToString()
