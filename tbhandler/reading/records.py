"""Images, histograms, text and settings under a path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tbhandler.common.paths import PathLike
from tbhandler.events.reader import Source, read_events
from tbhandler.events.resume import starts_again
from tbhandler.events.values import HISTOGRAMS, HPARAMS, IMAGES, TEXT, Value, array_of, kind_of
from tbhandler.reading.logs import Tags, as_tag_set, open_logs
from tbhandler.summaries.settings import stored_settings
from tbhandler.summaries.text import Text


class Record(NamedTuple):
    run: str
    tag: str
    step: int
    value: Any
    wall_time: float


def read_images(path: PathLike, tags: Tags = None, *, superseded: bool = False) -> list[Record]:
    """Each `value` is a PNG or GIF file's bytes."""
    return list(iter_records(path, IMAGES, tags, superseded=superseded))


def read_histograms(path: PathLike, tags: Tags = None, *, superseded: bool = False) -> list[Record]:
    """Each `value` has a row per bucket: left edge, right edge and count."""
    return list(iter_records(path, HISTOGRAMS, tags, superseded=superseded))


def read_text(path: PathLike, tags: Tags = None, *, superseded: bool = False) -> list[Record]:
    """Each `value` is the `str` that was logged. A table comes as Markdown."""
    return list(iter_records(path, TEXT, tags, superseded=superseded))


def read_settings(path: PathLike) -> dict[str, dict[str, Any]]:
    """Each run's flat settings. Those of a resume replace the earlier ones."""
    with open_logs(path) as folders:
        found = {run: settings_in(sources) for run, sources in folders.items()}
    return {run: attempts[-1] for run, attempts in found.items() if attempts}


def settings_in(sources: list[Source]) -> list[dict[str, Any]]:
    """Those of a run's start, then those of each resume."""
    return [r.value for r in _folder_records("", sources, HPARAMS, None, superseded=False)]


def iter_records(
    path: PathLike, kind: str, tags: Tags, *, superseded: bool = False, progress: bool = False
) -> Iterator[Record]:
    """One at a time, so that a log larger than memory can be exported."""
    wanted = as_tag_set(tags)
    with open_logs(path, progress=progress) as folders:
        for run, sources in folders.items():
            yield from _folder_records(run, sources, kind, wanted, superseded=superseded)


def _folder_records(
    run: str, sources: list[Source], kind: str, wanted: frozenset[str] | None, *, superseded: bool
) -> Iterator[Record]:
    first_pass = () if superseded else sources
    markers_ahead = [
        e.step for s in first_pass for e in read_events(s, warn=False) if starts_again(e)
    ]
    kinds: dict[str, str] = {}
    for event in chain.from_iterable(map(read_events, sources)):
        if starts_again(event):
            del markers_ahead[:1]
        is_current = event.step < min(markers_ahead, default=event.step + 1)
        for value in event.summary.value:
            kinds[value.tag] = kinds.get(value.tag) or kind_of(value)
            is_wanted = kinds[value.tag] == kind and (wanted is None or value.tag in wanted)
            for content in _DECODERS[kind](value) if is_wanted and is_current else ():
                yield Record(run, value.tag, event.step, content, event.wall_time)


def _images(value: Value) -> Iterable[bytes]:
    if value.HasField("image"):
        return [value.image.encoded_image_string]
    return list(value.tensor.string_val[2:])  # after the width and the height


def _histograms(value: Value) -> Iterable[np.ndarray]:
    if value.HasField("histo"):
        stored = value.histo
        edges = np.append(stored.min, stored.bucket_limit).clip(stored.min, stored.max)
        return [np.column_stack([edges[:-1], edges[1:], stored.bucket])]
    return [array_of(value.tensor).astype(np.float64)] if value.HasField("tensor") else []


def _texts(value: Value) -> Iterable[str]:
    return [Text.literal_in(text.decode(errors="replace")) for text in value.tensor.string_val]


def _settings(value: Value) -> Iterable[dict[str, Any]]:
    settings = stored_settings(value)
    return [settings] if settings else []


_DECODERS: dict[str, Callable[[Value], Iterable[Any]]] = {
    IMAGES: _images,
    HISTOGRAMS: _histograms,
    TEXT: _texts,
    HPARAMS: _settings,
}
