"""PNG and GIF encoding of byte pixels."""

from __future__ import annotations

import io
import struct

import numpy as np
from isal import isal_zlib

_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count
_PNG_FILTER_UP = 2


def encode_png(pixels: np.ndarray) -> bytes:
    """HWC bytes as a PNG: one fixed row filter and ISA-L's deflate, for speed."""
    height, width, channels = pixels.shape
    rows = contiguous(pixels).reshape(height, width * channels)
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0] = _PNG_FILTER_UP
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    parts = [b"\x89PNG\r\n\x1a\n"]
    for name, data in (
        (b"IHDR", header),
        (b"IDAT", isal_zlib.compress(filtered.data, 1)),
        (b"IEND", b""),
    ):
        checksum = isal_zlib.crc32(data, isal_zlib.crc32(name))
        parts += (struct.pack(">I", len(data)), name, data, struct.pack(">I", checksum))
    return b"".join(parts)


def encode_gif(frames: np.ndarray, fps: float, palette: np.ndarray | None = None) -> bytes:
    """THWC bytes as a looping GIF. Colour gets 256 colours a frame.

    One channel is exact: grey, or indices into a `palette` of RGB rows.
    """
    from PIL import Image

    if not fps > 0:
        raise ValueError(f"got fps={fps}; expected a number above 0")
    if frames.shape[-1] < 3:
        pictures = [Image.fromarray(np.ascontiguousarray(frame[..., 0])) for frame in frames]
        if palette is not None:
            for picture in pictures:
                picture.putpalette(palette.tobytes())
    else:
        pictures = [
            Image.fromarray(contiguous(frame[..., :3])).quantize(method=Image.Quantize.FASTOCTREE)
            for frame in frames
        ]
    gif = io.BytesIO()
    pictures[0].save(
        gif,
        "GIF",
        save_all=True,
        append_images=pictures[1:],
        duration=max(20, round(1000 / fps)),  # browsers slow down anything shorter
        loop=0,
        optimize=False,
    )
    return gif.getvalue()


def contiguous(pixels: np.ndarray) -> np.ndarray:
    """Pixels in memory order. NumPy's own copy is slow when the last axis is this short."""
    if pixels.flags.c_contiguous:
        return pixels
    packed = np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[-1]):
        packed[..., channel] = pixels[..., channel]
    return packed
