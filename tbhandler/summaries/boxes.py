"""A picture with boxes drawn on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tbhandler.summaries.image import Picture
from tbhandler.tensors.arrays import to_numpy


class Boxes(Picture):
    """`boxes` has a row of left, top, right and bottom, in pixels, for each of the `labels`."""

    def __init__(
        self, picture: Picture, boxes: Any, labels: Sequence[str] | None = None, scale: float = 1
    ) -> None:
        self.picture = picture
        self.boxes = boxes
        self.labels = labels
        self.scale = scale

    def _render(self) -> np.ndarray:
        from PIL import Image, ImageDraw

        boxes = to_numpy(self.boxes)
        if boxes.size and (boxes.ndim != 2 or boxes.shape[1] < 4):
            raise ValueError(f"got boxes of shape {boxes.shape}; expected (N, 4)")
        labels = [""] * len(boxes) if self.labels is None else self.labels
        if len(labels) != len(boxes):
            raise ValueError(f"got {len(labels)} labels; expected {len(boxes)}, one per box")
        pixels = self.picture.pixels
        canvas = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).convert("RGB")
        pen = ImageDraw.Draw(canvas)
        for box, label in zip(boxes.tolist(), labels, strict=True):
            (left, right), (top, bottom) = sorted(box[0:4:2]), sorted(box[1:4:2])
            pen.rectangle((left, top, right, bottom), outline="red", width=2)
            if label:
                pen.rectangle(pen.textbbox((left, top), str(label)), fill="red")
                pen.text((left, top), str(label), fill="white")
        size = int(canvas.width * self.scale), int(canvas.height * self.scale)
        return np.asarray(canvas.resize(size))
