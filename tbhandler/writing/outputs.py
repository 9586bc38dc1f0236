"""What a writer can feed besides its event file."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import PathLike, local_path, safe_name, whole_file
from tbhandler.summaries.image import Image, Picture

DEFAULT_SCALARS_KEPT = 10_000
DEFAULT_IMAGES_KEPT = 10


class Output(Protocol):
    """Anything with this method can be one of a writer's `outputs`."""

    def write(self, step: int, values: Mapping[str, Any]) -> None:
        """Take the good values of one write: flat tags, each with a number or a typed value.

        This runs on the writing thread. If it raises, that is reported once and logging goes on.
        """


class History(Mapping[str, tuple[tuple[int, Any], ...]]):
    """The latest scalars and images in memory, as `(step, value)` pairs by tag.

    `max_to_keep` is one bound for all tags, or a mapping with the bounds of some. The rest keep
    10,000 scalars or 10 images. Writing a step again replaces the points from that step on.

        history = History(max_to_keep=100)
        Writer("out", outputs=[history]).write(1, {"loss": 0.5})
        step, loss = history["loss"][-1]
    """

    def __init__(self, max_to_keep: int | Mapping[str, int] | None = None) -> None:
        self._bounds = dict(max_to_keep) if isinstance(max_to_keep, Mapping) else {}
        self._bound = None if isinstance(max_to_keep, Mapping) else max_to_keep
        for bound in (self._bound, *self._bounds.values()):
            if bound is not None and (not isinstance(bound, int) or bound < 0):
                raise ConfigError(f"max_to_keep got {bound!r}; expected a whole number from 0 up")
        self._points: dict[str, deque[tuple[int, Any]]] = {}

    def write(self, step: int, values: Mapping[str, Any]) -> None:
        for tag, value in values.items():
            if isinstance(value, Picture):
                # A copy, since the caller may fill the same array again.
                self._add(tag, step, Image(value.pixels.copy(), layout="HWC"), DEFAULT_IMAGES_KEPT)
            elif hasattr(value, "__float__"):
                self._add(tag, step, float(value), DEFAULT_SCALARS_KEPT)

    def _add(self, tag: str, step: int, value: Any, default_bound: int) -> None:
        points = self._points.get(tag)
        if points is None:
            bound = self._bounds.get(tag, default_bound if self._bound is None else self._bound)
            points = self._points[tag] = deque(maxlen=bound)
        while points and points[-1][0] >= step:
            points.pop()
        points.append((step, value))

    def __getitem__(self, tag: str) -> tuple[tuple[int, Any], ...]:
        return tuple(self._points[tag])

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._points))

    def __len__(self) -> int:
        return len(self._points)


class ImageFolder:
    """Saves each `Image` and `Grid` as `<folder>/<tag>/<step>.png`."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = local_path(folder)

    def write(self, step: int, values: Mapping[str, Any]) -> None:
        for tag, value in values.items():
            if isinstance(value, Picture):
                with whole_file(image_path(self.folder, tag, step)) as file:
                    file.write(value.png)


def image_path(folder: Path, tag: str, step: int, suffix: str = ".png") -> Path:
    return folder / safe_name(tag) / f"{step:08d}{suffix}"
