"""Stacks of pictures: 3-D scans and videos."""

from __future__ import annotations

from typing import Any

import numpy as np

from tbhandler.events.values import Value
from tbhandler.summaries.base import Summary
from tbhandler.summaries.codecs import encode_gif, encode_png
from tbhandler.summaries.image import image_value
from tbhandler.summaries.pixels import ValueRange, arrange, tile, to_bytes
from tbhandler.tensors.arrays import to_numpy, zero_where_masked

# Okabe and Ito's palette, which stays distinct under colour blindness. Label 1 takes the first.
LABEL_COLOURS = np.array(
    [
        (230, 159, 0),
        (86, 180, 233),
        (0, 158, 115),
        (240, 228, 66),
        (0, 114, 178),
        (213, 94, 0),
        (204, 121, 167),
    ],
    np.uint8,
)


class Video(Summary):
    """THW, THWC or TCHW frames as an animation, scaled together as an `Image` is.

    writer.write(step, {"rollout": Video(frames, fps=30)})
    """

    def __init__(
        self,
        data: Any,
        *,
        fps: float = 10,
        layout: str | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        self.data = data
        self.fps = fps
        self.layout = layout
        self.value_range = value_range

    def encode(self, tag: str) -> list[Value]:
        frames = to_bytes(arrange(self.data, "THW", self.layout), self.value_range)
        return [image_value(tag, encode_gif(frames, self.fps), frames.shape)]


class Volume(Summary):
    """A DHW, DHWC or CDHW scan, scaled as an `Image` is.

    It is shown as an animation along `axis` (0, 1 or 2), or with `planes=True` as its three
    mid-planes side by side. `labels` is a DHW array of whole numbers to tint it with; 0 is clear.

        writer.write(step, {"brain": Volume(scan, labels=prediction, axis=2)})
    """

    def __init__(
        self,
        data: Any,
        *,
        labels: Any = None,
        axis: int = 0,
        planes: bool = False,
        fps: float = 10,
        layout: str | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        self.data = data
        self.labels = labels
        self.axis = axis
        self.planes = planes
        self.fps = fps
        self.layout = layout
        self.value_range = value_range

    def encode(self, tag: str) -> list[Value]:
        if self.axis not in range(-3, 3):
            raise ValueError(f"got axis={self.axis!r}; expected 0, 1 or 2")
        scan = to_bytes(arrange(self.data, "DHW", self.layout), self.value_range)
        labels = None if self.labels is None else _checked_labels(self.labels, scan.shape[:3])
        if self.planes:
            picture = _tint(_mid_planes(scan), None if labels is None else _mid_planes(labels))
            return [image_value(tag, encode_png(picture), picture.shape)]
        if labels is not None and scan.shape[-1] == 1:
            voxels, palette = _tint_by_palette(scan, labels)
        else:
            voxels, palette = _tint(scan, labels), None
        frames = np.moveaxis(voxels, self.axis % 3, 0)
        return [image_value(tag, encode_gif(frames, self.fps, palette), frames.shape)]


def _checked_labels(data: Any, shape: tuple[int, ...]) -> np.ndarray:
    labels = to_numpy(zero_where_masked(data))
    if labels.shape not in (shape, (*shape, 1), (1, *shape)):
        raise ValueError(f"got labels of shape {labels.shape}; expected {shape}, like the scan")
    if labels.dtype.kind == "f" and not np.array_equal(labels, np.rint(labels)):
        raise ValueError("got fractional labels; expected whole numbers, as argmax gives")
    return labels.reshape(*shape, 1)


def _mid_planes(volume: np.ndarray) -> np.ndarray:
    depth, height, width, channels = volume.shape
    planes = volume[depth // 2], volume[:, height // 2], volume[:, :, width // 2]
    boxes = np.zeros((3, max(depth, height), max(height, width), channels), volume.dtype)
    for box, plane in zip(boxes, planes, strict=True):
        top, left = (len(box) - len(plane)) // 2, (box.shape[1] - plane.shape[1]) // 2
        box[top : top + len(plane), left : left + plane.shape[1]] = plane
    return tile(boxes, columns=3, padding=0)


def _tint(pixels: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    if labels is None:
        return pixels
    tinted = pixels[..., :3].copy() if pixels.shape[-1] >= 3 else pixels[..., :1].repeat(3, -1)
    marked = labels[..., 0] > 0
    colours = LABEL_COLOURS[(labels[..., 0][marked].astype(np.intp) - 1) % len(LABEL_COLOURS)]
    tinted[marked] = tinted[marked] // 2 + colours // 2
    return tinted


def _tint_by_palette(scan: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A GIF has 256 colours. Half go to the scan's greys, and the labels share the rest."""
    count = int(np.clip(labels.max(), 1, len(LABEL_COLOURS)))
    shades = 128 // count
    tinted = np.linspace(0, 127, shades)[:, None] + LABEL_COLOURS[:count, None] // 2
    greys = np.linspace(0, 255, 128).repeat(3).reshape(-1, 3)
    palette = np.rint(np.concatenate([greys, *tinted])).astype(np.uint8)
    indices = scan >> 1
    marked = labels > 0
    shade = scan[marked].astype(np.uint16) * shades >> 8
    indices[marked] = 128 + (labels[marked].astype(np.int32) - 1) % count * shades + shade
    return indices, palette
