"""From arrays of any layout and number type to bytes in height, width, channel order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tbhandler.tensors.arrays import check_size, is_torch, to_numpy, zero_where_masked

ValueRange = tuple[float, float]
OVERSHOOT = 0.05  # of a range's width: what interpolation and un-normalising leave behind
_BLOCK = 1 << 16
_USUAL_CHANNELS = (1, 3, 4)


def arrange(data: Any, axes: str, layout: str | None) -> np.ndarray:
    """The data with the given axes, such as "HW" or "NHW", and then a channel axis.

    `layout` names the data's own axes. Without it, the channels are looked for last, or just
    before "HW" ("DHW" in a volume). Where both would do, a PyTorch tensor has them first.
    """
    is_bytes = isinstance(data, np.ndarray) and data.dtype == np.uint8
    array = to_numpy(zero_where_masked(data) if is_bytes else data)
    spatial = "DHW" if "D" in axes else "HW"
    first, last = axes.replace(spatial, "C" + spatial), axes + "C"
    if layout is None:
        layout = _find_layout(array.shape, axes, (first, last) if is_torch(data) else (last, first))
    layout = layout.upper()
    if len(layout) != array.ndim or sorted(layout) not in (sorted(axes), sorted(last)):
        raise ValueError(
            f"got shape {array.shape} with layout={layout!r}; "
            f"expected one letter per axis, as in {axes}, {last} or {first}"
        )
    if "C" not in layout:
        array, layout = array[..., None], layout + "C"
    array = array.transpose([layout.index(axis) for axis in last])
    if not array.size or array.shape[-1] > 4:
        raise ValueError(
            f"got shape {array.shape} as {last}; expected 1 to 4 channels and no empty axis"
        )
    return array


def _find_layout(shape: tuple[int, ...], axes: str, candidates: tuple[str, str]) -> str:
    if len(shape) == len(axes):
        return axes
    for layout in candidates:
        if len(shape) == len(layout) and shape[layout.index("C")] in _USUAL_CHANNELS:
            return layout
    raise ValueError(
        f"got shape {shape}; expected {axes}, or {' or '.join(candidates)} with 1, 3 or 4 channels"
    )


def to_bytes(array: np.ndarray, value_range: ValueRange | None = None) -> np.ndarray:
    """Map an array to 0..255 by the rules that `Image` states. NaN is black."""
    if value_range is None and array.dtype == np.uint8:
        return array
    low, high = map(float, _default_range(array) if value_range is None else value_range)
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"got value_range={value_range}; expected finite (low, high), low first")
    # Working in blocks keeps a large scan's floats in the cache, and out of memory.
    precision = np.result_type(array.dtype, np.float32) if high - low < 1e38 else np.float64
    flags: Any = ["external_loop", "buffered"]
    blocks = np.nditer(
        [array, None],
        flags,
        op_dtypes=[precision, np.uint8],
        casting="unsafe",
        buffersize=_BLOCK,
    )
    with blocks, np.errstate(all="ignore"):
        for source, target in blocks:
            scaled = source - low
            scaled *= 255 / (high - low)
            np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)
            target[...] = np.rint(scaled, out=scaled)
        return blocks.operands[1]


def own_range(array: np.ndarray) -> ValueRange:
    """The range that stretches an array's finite values from black to white."""
    low, high = _extremes(array)
    return (low, high) if low < high else _default_range(array)


def _default_range(array: np.ndarray) -> ValueRange:
    low, high = _extremes(array)
    if array.dtype.kind in "bf":
        for fixed_low in (0, -1):
            slack = OVERSHOOT * (1 - fixed_low)
            if fixed_low - slack <= low and high <= 1 + slack:
                return fixed_low, 1
    if low == high:  # no range to stretch: read the one value as a mask's, or as a byte
        return (0, 1) if high == 1 else (0, 255)
    return low, high


def _extremes(array: np.ndarray) -> ValueRange:
    low, high = float(array.min()), float(array.max())
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    finite = array[np.isfinite(array)]
    return _extremes(finite) if finite.size else (0, 0)


def tile(pictures: np.ndarray, columns: int, padding: int) -> np.ndarray:
    """Lay out N pictures in rows: (N, ..., H, W, C) becomes (..., H', W', C)."""
    if columns < 1 or padding < 0:
        raise ValueError(f"got columns={columns}, padding={padding}; expected at least 1 and 0")
    count, *leading, height, width, channels = pictures.shape
    rows = -(-count // columns)
    down, across = height + padding, width + padding
    shape = (*leading, rows * down + padding, columns * across + padding, channels)
    check_size(shape)
    canvas = np.zeros(shape, pictures.dtype)
    for index, picture in enumerate(pictures):
        top, left = padding + index // columns * down, padding + index % columns * across
        canvas[..., top : top + height, left : left + width, :] = picture
    return canvas
