"""Finding the event files under a path."""

from __future__ import annotations

import io
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from tbhandler.common.errors import NoLogsError
from tbhandler.common.paths import PathLike, natural_order
from tbhandler.events.reader import Source, event_files
from tbhandler.runs.claims import LOGS
from tbhandler.storage import locate, open_storage

Tags = str | Iterable[str] | None
_BUFFER_BYTES = 1 << 20
_SLOW_SECS = 1.0


def logs_of(model_dir: PathLike) -> str:
    """A `model_dir`'s logs. Any other folder is taken as it is."""
    return locate(model_dir).rstrip("/") + f"/{LOGS}" * open_storage(model_dir).exists(LOGS)


def as_tag_set(tags: Tags) -> frozenset[str] | None:
    return None if tags is None else frozenset([tags] if isinstance(tags, str) else tags)


@contextmanager
def open_logs(path: PathLike, *, progress: bool = False) -> Iterator[dict[str, list[Source]]]:
    """Each folder's event files, by its path below `path`. With `progress`, reading them shows a
    bar on a terminal once it takes long."""
    storage = open_storage(path)
    folders, total = defaultdict(list), 0
    for file, size in sorted(storage.files().items()):
        if not file or (event_files([posixpath.basename(file)]) and "profile-empty" not in file):
            folders[posixpath.dirname(file) or "."].append(storage.source(file))
            total += size
    if not folders:
        raise NoLogsError(f"there are no TensorBoard event files in {storage.locate()}")
    with _progress(total, progress) as advance:
        yield {
            run: [s._replace(open=partial(_open_counted, s, advance)) for s in folders[run]]
            for run in sorted(folders, key=natural_order)
        }


@contextmanager
def _progress(total: int, shown: bool) -> Iterator[Callable[[int], Any]]:
    if not shown:
        yield lambda _: None
        return
    from tqdm import tqdm

    options = {"unit": "B", "unit_scale": True, "leave": False, "delay": _SLOW_SECS}
    with tqdm(total=total, desc="reading", disable=None, **options) as bar:
        yield bar.update


def _open_counted(source: Source, advance: Callable[[int], Any]) -> BinaryIO:
    return io.BufferedReader(_Counted(source.open(), advance), _BUFFER_BYTES)


class _Counted(io.RawIOBase):
    """Reports how far a file has been read."""

    def __init__(self, file: Any, advance: Callable[[int], Any]) -> None:
        self._file = file
        self._advance = advance
        self._furthest = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)
        furthest = max(self._furthest, self._file.tell())
        self._advance(furthest - self._furthest)
        self._furthest = furthest
        return int(count)

    def close(self) -> None:
        self._file.close()
        super().close()
