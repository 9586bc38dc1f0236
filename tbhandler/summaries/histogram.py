"""Histograms."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tbhandler.events.values import HISTOGRAMS, Value, tensor_value
from tbhandler.summaries.base import Summary
from tbhandler.tensors.arrays import to_numpy

MAX_BUCKETS = 100_000
_BLOCK = 1 << 15  # elements: with its scratch arrays, a block stays in the CPU's cache
_LARGEST = sys.float_info.max / 2  # so that a range's width is finite


class Histogram(Summary):
    """The distribution of an array of any shape. NaN, infinity and masked values are left out.

    `buckets` is a count of equal buckets over the data's range, or a rising list of edges.
    Nothing is written when there is no finite value.

        writer.write(step, {"weights": Histogram(layer.weight)})
    """

    def __init__(self, data: Any, *, buckets: int | Iterable[float] = 64) -> None:
        self.data = data
        self.buckets = buckets

    def encode(self, tag: str) -> Sequence[Value]:
        counted = self._count()
        return CountedHistogram(*counted).encode(tag) if counted else []

    def counted(self) -> Summary:
        """The same histogram, which no longer needs its data."""
        counted = self._count()
        return CountedHistogram(*counted) if counted else Histogram([])

    def _count(self) -> tuple[np.ndarray, np.ndarray] | None:
        data = to_numpy(self.data)
        if isinstance(self.buckets, int | np.integer):
            if not 1 <= self.buckets <= MAX_BUCKETS:
                raise ValueError(f"got buckets={self.buckets}; expected 1 to {MAX_BUCKETS:,}")
            return _count_equal_buckets(data, int(self.buckets))
        counts, edges = np.histogram(data[np.isfinite(data)], to_numpy(self.buckets))
        return (edges, counts) if data.size else None


class CountedHistogram(Summary):
    """A histogram that is already counted: k + 1 rising edges and k counts."""

    def __init__(self, edges: Any, counts: Any) -> None:
        self.edges = edges
        self.counts = counts

    def encode(self, tag: str) -> list[Value]:
        edges, counts = to_numpy(self.edges), to_numpy(self.counts)
        if counts.ndim != 1 or edges.shape != (counts.size + 1,) or not np.isfinite(edges).all():
            raise ValueError(
                f"got edges of shape {edges.shape} and counts of shape {counts.shape}; "
                "expected k + 1 finite edges and k counts"
            )
        table = np.empty((counts.size, 3))
        table[:, 0], table[:, 1], table[:, 2] = edges[:-1], edges[1:], counts
        return [tensor_value(tag, HISTOGRAMS, table)]


def _blocks(data: np.ndarray, *, finite_only: bool) -> Iterator[np.ndarray]:
    """The data as flat float blocks, with no copy of the whole, whatever its layout or type."""
    blocks: Any
    precision = np.float32 if data.dtype.kind == "f" and data.itemsize <= 4 else np.float64
    if data.size <= _BLOCK:
        blocks = [data.astype(precision, copy=False).ravel()]
    else:
        flags: Any = ["external_loop", "buffered"]
        blocks = np.nditer(data, flags, op_dtypes=[precision], casting="unsafe", buffersize=_BLOCK)
    for block in blocks:
        yield block[np.isfinite(block)] if finite_only else block


def _count_equal_buckets(data: np.ndarray, buckets: int) -> tuple[np.ndarray, np.ndarray] | None:
    if not data.size:
        return None
    low, high = float(data.min()), float(data.max())
    finite_only = not (math.isfinite(low) and math.isfinite(high))
    if finite_only:
        ranges = [(b.min(), b.max()) for b in _blocks(data, finite_only=True) if b.size]
        if not ranges:
            return None
        low, high = float(np.min(ranges)), float(np.max(ranges))
    too_wide = low < -_LARGEST or high > _LARGEST
    low, high = _drawable_range(low, high, buckets)
    width = high - low
    needs_float64 = not (1e-30 < width < 1e30 and abs(low) < 1e30 and float(np.float32(low)) == low)

    counts = np.zeros(buckets + 1, np.int64)
    for block in _blocks(data, finite_only=finite_only):
        if too_wide:
            block = block.clip(low, high)
        position = np.subtract(block, low, dtype=np.float64 if needs_float64 else None)
        position *= buckets / width
        counts += np.bincount(position.astype(np.intp), minlength=buckets + 1)
    counts[-2] += counts[-1]  # the maximum belongs to the last bucket
    edges = low + np.arange(buckets + 1) * (width / buckets)
    edges[-1] = high
    return edges, counts[:-1]


def _drawable_range(low: float, high: float, buckets: int) -> tuple[float, float]:
    """The range, adjusted where it must be for its edges to be finite and distinct."""
    low, high = (min(max(end, -_LARGEST), _LARGEST) for end in (low, high))
    size = max(abs(low), abs(high))
    if low == high:
        margin = max(size * 1e-6, 1e-300) if size else 1e-6
    else:
        narrowest = max(4 * buckets * math.ulp(size), 1e-300)
        margin = narrowest if high - low < narrowest else 0.0
    return low - margin, high + margin
