"""Summaries that arrive already encoded, as a graph-mode TensorFlow op yields them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import summary_pb2

from tbhandler.events.values import SCALARS, Value, kind_of, number_of
from tbhandler.summaries.base import Summary
from tbhandler.summaries.gather import are_plain, flatten


class Stored(Summary):
    """A value to write as it is."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def encode(self, tag: str) -> list[Value]:
        self.value.tag = tag
        return [self.value]


def unpack(output: Any) -> Mapping[str, Any]:
    """A sender's output for one collection by flat tag, with any serialized `Summary` opened."""
    if type(output) is dict and are_plain(map(type, output.values())):
        return output
    if not isinstance(output, Mapping):
        return {} if output is None else _parse(output)
    values: dict[str, Any] = {}
    for tag, value in flatten(output).items():
        try:
            values |= _parse(value) if type(value) is bytes else {tag: value}
        except DecodeError:
            values[tag] = TypeError("got bytes; expected a serialized Summary, or a str for text")
    return values


def _parse(serialized: Any) -> dict[str, float | Stored]:
    if hasattr(serialized, "numpy"):
        serialized = serialized.numpy()
    if not isinstance(serialized, bytes):
        kind = type(serialized).__name__
        raise TypeError(f"got a {kind}; expected a mapping from tag to value, or a Summary's bytes")
    return {
        value.tag: number_of(value) if kind_of(value) == SCALARS else Stored(value)
        for value in summary_pb2.Summary.FromString(serialized).value
    }
