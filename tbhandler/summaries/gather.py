"""From what users pass to `write` to a flat mapping of floats and typed values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tbhandler.summaries.arrays import is_instance
from tbhandler.summaries.base import Summary
from tbhandler.summaries.embedding import Embedding
from tbhandler.summaries.graph import Graph
from tbhandler.summaries.image import Image
from tbhandler.summaries.scalar import to_number
from tbhandler.summaries.text import Text
from tbhandler.summaries.transfer import fetch_numbers

PLAIN_NUMBERS = frozenset({float, int, np.float32, np.float64})
_ALREADY_TYPED = (Summary, Graph, Embedding, Exception)
_are_floats, _are_strings = frozenset({float}).issuperset, frozenset({str}).issuperset


_is_mapping: Callable[[type], bool] = lru_cache(256)(lambda kind: issubclass(kind, Mapping))


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings become `parent/child` tags. Those under an empty key keep their own."""
    is_flat = not prefix and _are_strings(map(type, values))
    if is_flat and not any(map(_is_mapping, set(map(type, values.values())))):
        return dict(values)
    flat: dict[str, Any] = {}
    for key, value in values.items():
        tag = f"{prefix}{key}"
        is_nested = _is_mapping(type(value))
        leaves = flatten(value, tag and f"{tag}/").items() if is_nested else [(tag, value)]
        for leaf_tag, leaf in leaves:
            flat[leaf_tag] = ValueError("it is given twice") if leaf_tag in flat else leaf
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
            try:
                flat[tag] = _typed(value)
            except Exception as error:
                flat[tag] = error
    return flat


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
