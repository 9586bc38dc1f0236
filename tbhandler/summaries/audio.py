"""Sound clips."""

from __future__ import annotations

import io
import wave
from typing import Any

import numpy as np
from tensorboard.plugins.audio.plugin_data_pb2 import AudioPluginData

from tbhandler.events.values import AUDIO, Value, tensor_value
from tbhandler.summaries.base import Summary
from tbhandler.tensors.arrays import to_numpy, zero_where_masked

_MAX_CHANNELS = 8


class Audio(Summary):
    """Samples as (frames,), (frames, channels) or (channels, frames).

    Floats are clipped to -1..1. Integers of 8, 16 or 32 bits are PCM over their type's range.

        writer.write(step, {"speech": Audio(waveform, sample_rate=16_000)})
    """

    def __init__(self, data: Any, *, sample_rate: int = 44_100) -> None:
        self.data = data
        self.sample_rate = sample_rate

    def encode(self, tag: str) -> list[Value]:
        given = to_numpy(zero_where_masked(self.data))
        samples = np.atleast_2d(given.squeeze())
        if samples.ndim != 2 or not 0 < min(samples.shape) <= _MAX_CHANNELS:
            raise ValueError(
                f"got shape {given.shape}; expected (frames,), or two axes of which one has "
                f"at most {_MAX_CHANNELS} channels"
            )
        if not self.sample_rate >= 1:
            raise ValueError(f"got sample_rate={self.sample_rate}; expected at least 1")
        if samples.shape[0] < samples.shape[1]:
            samples = samples.T
        frames, channels = samples.shape
        wav = io.BytesIO()
        with wave.open(wav, "wb") as file:
            file.setparams((channels, 2, self.sample_rate, frames, "NONE", ""))
            file.writeframesraw(np.ascontiguousarray(_to_pcm16(samples)).data)
        # The Rust loader serves the older `audio` field with no content type.
        about = AudioPluginData(encoding=AudioPluginData.WAV)
        value = tensor_value(tag, AUDIO, [wav.getvalue(), b""], about)
        value.tensor.tensor_shape.dim[0].size = 1  # one clip, beside its empty label
        value.tensor.tensor_shape.dim.add(size=2)
        return [value]


def _to_pcm16(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.int16:
        return samples
    if samples.dtype.kind in "iu" and samples.itemsize <= 4:
        limits = np.iinfo(samples.dtype)
        half = (limits.max - limits.min + 1) / 2
        samples = (samples - (limits.min + half)) / half
    elif samples.dtype.kind != "f" and np.abs(samples).max() > 1:
        raise ValueError(f"got {samples.dtype} samples; expected floats in -1..1, or int16")
    scaled = np.multiply(samples, 32767, dtype=np.float32)
    if not (scaled.min() >= -32767 and scaled.max() <= 32767):
        scaled = np.nan_to_num(scaled.clip(-32767, 32767))
    return scaled.astype(np.int16)
