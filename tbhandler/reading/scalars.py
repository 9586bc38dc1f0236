"""Every scalar under a path, as columns."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tbhandler.errors import require
from tbhandler.events.reader import Source, read_events
from tbhandler.events.resume import starts_again
from tbhandler.events.values import SCALARS, kind_of, number_of
from tbhandler.paths import PathLike
from tbhandler.reading.logs import Tags, as_tag_set, open_logs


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
        self.tags: list[str] = []
        self._wanted = wanted
        self._codes: dict[str, int] = {}
        self._kinds: dict[str, str] = {}
        self._markers: list[tuple[int, int]] = []  # the points before each, and its step
        self._columns: tuple[Any, ...] = array("i"), array("q"), array("d"), array("d")
        for source in sources:
            self._read(source)
        self.code, self.step, self.value, self.wall_time = map(np.asarray, self._columns)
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
            "run": np.full(len(self.step), run, object),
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
        add_code, add_step, add_value, add_time = (column.append for column in self._columns)
        codes = self._codes
        for event in read_events(source):
            values, step, wall_time = event.summary.value, event.step, event.wall_time
            if not values and starts_again(event):
                self._markers.append((len(self._columns[0]), step))
            for value in values:
                number = value.simple_value or self._number_in(value)
                if number is None:
                    continue
                code = codes.get(value.tag)
                if code is None:
                    code = self._new_code(value.tag)
                if code >= 0:
                    add_code(code)
                    add_step(step)
                    add_value(number)
                    add_time(wall_time)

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

    def _new_code(self, tag: str) -> int:
        is_wanted = self._wanted is None or tag in self._wanted
        self._codes[tag] = len(self.tags) if is_wanted else -1
        self.tags += [tag] * is_wanted
        return self._codes[tag]
