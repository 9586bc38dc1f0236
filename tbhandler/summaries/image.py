"""Still pictures: one image, or a batch as a grid."""

from __future__ import annotations

import io
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tbhandler.common.paths import PathLike
from tbhandler.events.values import Value
from tbhandler.summaries.base import Summary
from tbhandler.summaries.codecs import contiguous, encode_png
from tbhandler.summaries.pixels import ValueRange, arrange, own_range, tile, to_bytes
from tbhandler.tensors.arrays import is_instance


def image_value(tag: str, encoded: bytes, shape: tuple[int, ...]) -> Value:
    value = Value(tag=tag)
    image = value.image
    image.height, image.width, image.colorspace = shape[-3:]
    image.encoded_image_string = encoded
    return value


class Picture(Summary):
    """A summary that is one PNG. It shows inline in a notebook, and can be saved."""

    @abstractmethod
    def _render(self) -> np.ndarray: ...

    @cached_property
    def pixels(self) -> np.ndarray:
        """The picture as HWC bytes."""
        return self._render()

    @cached_property
    def png(self) -> bytes:
        return encode_png(self.pixels)

    def save(self, path: PathLike) -> None:
        Path(path).write_bytes(self.png)

    def encode(self, tag: str) -> list[Value]:
        # The same object may be written again after its array or figure has changed.
        self.__dict__.pop("pixels", None)
        self.__dict__.pop("png", None)
        return [image_value(tag, self.png, self.pixels.shape)]

    def _repr_png_(self) -> bytes:
        return self.png


class Image(Picture):
    """An HW, HWC or CHW array, a PIL image or a Matplotlib figure.

    Bytes stay as they are. Floats within 0..1, or else within -1..1, are mapped from that fixed
    range, and a slight overshoot is clipped. Anything else is stretched to its own range.
    `value_range=(black, white)` overrides all this, and `layout` settles the axes.

        writer.write(step, {"sample": Image(batch[0])})
    """

    def __init__(
        self, data: Any, *, layout: str | None = None, value_range: ValueRange | None = None
    ) -> None:
        self.data = data
        self.layout = layout
        self.value_range = value_range

    def _render(self) -> np.ndarray:
        data, layout = self.data, self.layout
        if is_instance(data, "matplotlib.figure", "Figure"):
            data, layout = _draw_figure(data), "HWC"
        elif is_instance(data, "PIL.Image", "Image"):
            data = _unpack_pil(data)
            layout = "HWC"[: data.ndim]
        return to_bytes(arrange(data, "HW", layout), self.value_range)


class Grid(Picture):
    """An NHW, NHWC or NCHW batch as one picture, scaled as an `Image` is.

    The batch shares one range; `scale_each` stretches each picture to its own instead.

        writer.write(step, {"samples": Grid(generated, columns=4)})
    """

    def __init__(
        self,
        data: Any,
        *,
        columns: int = 8,
        padding: int = 2,
        layout: str | None = None,
        value_range: ValueRange | None = None,
        scale_each: bool = False,
    ) -> None:
        self.data = data
        self.columns = columns
        self.padding = padding
        self.layout = layout
        self.value_range = value_range
        self.scale_each = scale_each

    def _render(self) -> np.ndarray:
        batch = arrange(self.data, "NHW", self.layout)
        if self.scale_each and self.value_range is None:
            batch = np.stack([to_bytes(picture, own_range(picture)) for picture in batch])
        else:
            batch = to_bytes(batch, self.value_range)
        return tile(contiguous(batch), min(self.columns, len(batch)), self.padding)


def _draw_figure(figure: Any) -> np.ndarray:
    from PIL import Image as PILImage

    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 0})
    return np.asarray(PILImage.open(buffer))


def _unpack_pil(image: Any) -> np.ndarray:
    holds_plain_values = image.mode in ("1", "L", "LA", "RGB", "RGBA", "F") or image.mode[0] == "I"
    if not holds_plain_values:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)
