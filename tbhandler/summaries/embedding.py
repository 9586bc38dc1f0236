"""Points for the embedding projector, which reads files and not events."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tbhandler.summaries.codecs import encode_png
from tbhandler.summaries.pixels import arrange, tile, to_bytes
from tbhandler.summaries.text import cell_text, listed
from tbhandler.tensors.arrays import to_numpy

_LARGEST_SPRITE_SIDE = 8192  # the projector's own limit
_SEPARATORS = re.compile(r"[\t\r\n]")


class EmbeddingFiles(NamedTuple):
    shape: tuple[int, ...]
    vectors: bytes
    labels: bytes | None
    sprite: bytes | None
    thumbnail_size: tuple[int, ...]


class Embedding:
    """N vectors, with optional labels (a list, or a mapping of columns) and a batch of images.

    writer.write(step, {"digits": Embedding(features, labels=digits, images=pictures)})
    """

    def __init__(self, vectors: Any, *, labels: Any = None, images: Any = None) -> None:
        self.vectors = vectors
        self.labels = labels
        self.images = images

    def encode(self) -> EmbeddingFiles:
        vectors = to_numpy(self.vectors)
        if vectors.ndim != 2 or not vectors.size:
            raise ValueError(f"got shape {vectors.shape}; expected (points, dimensions)")
        table = io.BytesIO()
        np.savetxt(table, vectors, fmt="%.9g", delimiter="\t")
        labels = None if self.labels is None else _label_table(self.labels, len(vectors))
        sprite, size = None, ()
        if self.images is not None:
            sprite, size = _sprite(self.images, len(vectors))
        return EmbeddingFiles(vectors.shape, table.getvalue(), labels, sprite, size)


def _label_table(labels: Any, points: int) -> bytes:
    named = labels if isinstance(labels, Mapping) or hasattr(labels, "columns") else {"": labels}
    columns = [listed(named[name], "labels") for name in named]
    for column in columns:
        if len(column) != points:
            raise ValueError(f"got {len(column)} labels; expected {points}, one per vector")
    # The projector expects a header only above several columns, and skips blank lines.
    rows: list[Iterable[Any]] = [list(named)] if len(columns) > 1 else []
    rows += zip(*columns, strict=True)
    lines = ("\t".join(_SEPARATORS.sub(" ", cell_text(cell)) for cell in row) for row in rows)
    return "".join(f"{line if line.strip() else repr(line)}\n" for line in lines).encode(
        errors="replace"
    )


def _sprite(images: Any, points: int) -> tuple[bytes, Any]:
    batch = to_bytes(arrange(images, "NHW", None))
    count, height, width, channels = batch.shape
    side = math.isqrt(count - 1) + 1
    if count != points:
        raise ValueError(f"got {count} images; expected {points}, one per vector")
    if side * max(height, width) > _LARGEST_SPRITE_SIDE:
        raise ValueError(
            f"got {count} images of {height}x{width}; the projector takes at most "
            f"{_LARGEST_SPRITE_SIDE // side} pixels a side for so many"
        )
    blanks = np.zeros((side * side - count, height, width, channels), np.uint8)
    return encode_png(tile(np.concatenate([batch, blanks]), side, 0)), (width, height)
