"""From what users pass to `write` to a flat mapping of floats and typed values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tbhandler.common.trees import in_mappings, leaves
from tbhandler.summaries.base import Summary
from tbhandler.summaries.embedding import Embedding
from tbhandler.summaries.graphs.graph import Graph
from tbhandler.summaries.image import Image
from tbhandler.summaries.scalar import to_number
from tbhandler.summaries.text import Text
from tbhandler.tensors.arrays import is_instance
from tbhandler.tensors.transfer import fetch_numbers

PLAIN_NUMBERS = frozenset({float, int, np.float32, np.float64})
are_plain = PLAIN_NUMBERS.issuperset
_ALREADY_TYPED = (Summary, Graph, Embedding, Exception)
_are_floats, _are_strings = frozenset({float}).issuperset, frozenset({str}).issuperset
_is_mapping: Callable[[type], bool] = lru_cache(256)(lambda kind: issubclass(kind, Mapping))


def flatten(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Nested mappings become `parent/child` tags. Those under an empty key keep their own."""
    if not _is_mapping(type(values)):
        raise TypeError(f"got a {type(values).__name__}; expected a mapping from tag to value")
    is_nested = any(map(_is_mapping, set(map(type, values.values()))))
    if not is_nested and _are_strings(map(type, values)):
        return dict(values)
    flat: dict[str, Any] = {}
    for tag, leaf in leaves(values, in_mappings):
        flat[tag] = ValueError("it is given twice") if tag in flat else leaf
    return flat


def gather(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Each value as a float, None, a typed value, or the exception that says why it is bad.

    The scalars on a device are read in one transfer.
    """
    flat = flatten(values)
    if _are_floats(map(type, flat.values())):
        return flat
    fetch_numbers(flat)
    for tag, value in flat.items():
        if type(value) is not float:
            flat[tag] = typed(value)
    return flat


def typed(value: Any) -> Any:
    """One value, as `gather` gives it."""
    try:
        return _typed(value)
    except Exception as error:
        return error


def _typed(value: Any) -> Any:
    if value is None or isinstance(value, _ALREADY_TYPED):
        return value
    if isinstance(value, str):
        return Text(value)
    if is_instance(value, "PIL.Image", "Image") or is_instance(
        value, "matplotlib.figure", "Figure"
    ):
        return Image(value)
    return to_number(value)
