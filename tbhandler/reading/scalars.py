"""Every scalar under a path, as columns."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.common.errors import require
from tbhandler.common.paths import PathLike
from tbhandler.events.columns import event_columns
from tbhandler.events.reader import Source, read_events
from tbhandler.events.resume import starts_again
from tbhandler.events.values import SCALARS, kind_of, number_of
from tbhandler.reading.logs import Tags, as_tag_set, open_logs

_MOST_TAG_SETS = 4096


@dataclass(eq=False)
class Scalars:
    """NumPy columns with a row per point, by run and then in the order written.

    `superseded` is a column only if such points were asked for. `resumes` lists, by run, the
    first step of each later attempt.
    """

    run: np.ndarray
    tag: np.ndarray
    step: np.ndarray
    value: np.ndarray
    wall_time: np.ndarray
    superseded: np.ndarray | None = None
    resumes: dict[str, list[int]] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: c for name, c in vars(self).items() if isinstance(c, np.ndarray)}

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    def __len__(self) -> int:
        return len(self.step)

    def to_pandas(self) -> Any:
        return require("pandas", "tables").DataFrame(self.columns)


def read_scalars(
    path: PathLike, tags: Tags = None, *, superseded: bool = False, progress: bool = False
) -> Scalars:
    """Every point under a folder or URL, or just those of some tags. Nothing is sampled.

    `run` is each event folder's path below `path`. Points that a resume superseded are left
    out, unless `superseded` is true.
    """
    folders = read_folders(path, tags, progress=progress)
    parts = [folder.columns(run, superseded) for run, folder in folders.items()]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    resumes = {run: folder.resumes for run, folder in folders.items() if folder.resumes}
    return Scalars(**columns, resumes=resumes)


def read_folders(path: PathLike, tags: Tags, *, progress: bool) -> dict[str, FolderScalars]:
    wanted = as_tag_set(tags)
    with open_logs(path, progress=progress) as folders:
        return {run: FolderScalars(sources, wanted) for run, sources in folders.items()}


class FolderScalars:
    """One folder's points, with each tag as its index in `tags`."""

    def __init__(self, sources: Iterable[Source], wanted: frozenset[str] | None) -> None:
        self._wanted = wanted
        self._codes: dict[str, int] = {}
        self._kinds: dict[str, str] = {}
        self._markers: list[tuple[int, int]] = []  # the points before each, and its step
        self._points: tuple[Any, ...] = array("i"), array("d")  # code, value
        self._events: tuple[Any, ...] = array("i"), array("q"), array("d")  # points, step, time
        self._plan = lru_cache(_MOST_TAG_SETS)(self._make_plan)
        for source in sources:
            self._read(source)
        self.tags = list(self._codes)
        self.code, self.value = map(np.asarray, self._points)
        self.step, self.wall_time = (np.repeat(each, self._events[0]) for each in self._events[1:])
        self.superseded = np.zeros(len(self.step), bool)
        for count, first_stale_step in self._markers:
            self.superseded[:count] |= self.step[:count] >= first_stale_step
        self.resumes = sorted({step for count, step in self._markers if count})

    def curve(self, tag: str) -> tuple[np.ndarray, np.ndarray]:
        """A tag's steps and values."""
        rows = (self.code == self._codes.get(tag, -1)) & ~self.superseded
        return self.step[rows], self.value[rows]

    def columns(self, run: str, with_superseded: bool) -> dict[str, np.ndarray]:
        columns = {
            "run": np.array([run], object).repeat(len(self.step)),
            "tag": np.array(self.tags, object)[self.code],
            "step": self.step,
            "value": self.value,
            "wall_time": self.wall_time,
        }
        if with_superseded:
            return columns | {"superseded": self.superseded}
        rows = ~self.superseded if self.superseded.any() else slice(None)
        return {name: column[rows] for name, column in columns.items()}

    def _read(self, source: Source) -> None:
        add_codes, add_values = (column.extend for column in self._points)
        add_count, add_step, add_time = (column.append for column in self._events)
        parse, plan = event_columns().FromString, self._plan
        for event, payload in read_events(source, lambda payload: (parse(payload), payload)):
            values = event.summary.value
            tags, numbers = values.tag[:], values.simple_value[:]
            if not numbers or len(numbers) != len(tags):
                tags, numbers = self._read_any(Event.FromString(payload))
            codes, is_wanted = plan(*tags)
            if codes:
                add_codes(codes)
                add_values(numbers if is_wanted is None else compress(numbers, is_wanted))
                add_count(len(codes))
                add_step(event.step)
                add_time(event.wall_time)

    def _read_any(self, event: Event) -> tuple[list[str], list[float]]:
        if starts_again(event):
            self._markers.append((len(self._points[0]), event.step))
        found = [(value.tag, self._number_in(value)) for value in event.summary.value]
        return [t for t, n in found if n is not None], [n for _, n in found if n is not None]

    def _number_in(self, value: Any) -> float | None:
        if value.HasField("simple_value"):
            return float(value.simple_value)
        if not value.HasField("tensor"):
            return None
        # Some writers name a tag's kind only at its first value.
        kind = self._kinds[value.tag] = self._kinds.get(value.tag) or kind_of(value)
        try:
            return number_of(value) if kind == SCALARS else None
        except (KeyError, ValueError):  # no single number, so TensorBoard draws none either
            return None

    def _make_plan(self, *tags: str) -> tuple[Any, list[bool] | None]:
        """The codes of an event's wanted tags, and which those are unless it is all."""
        is_wanted = [self._wanted is None or tag in self._wanted for tag in tags]
        codes = [self._codes.setdefault(t, len(self._codes)) for t in compress(tags, is_wanted)]
        return array("i", codes), None if all(is_wanted) else is_wanted
