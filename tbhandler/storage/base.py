"""What runs, checkpoints and readers need from the place that holds them."""

from __future__ import annotations

import posixpath
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tbhandler.events.file import EventFile
from tbhandler.events.reader import Source, event_files


class Storage(ABC):
    """A folder. Paths are relative to it, with `/` between their parts."""

    def __init__(self) -> None:
        # Those that are being written here, for `sync` and for uploads.
        self.event_files: weakref.WeakSet[EventFile] = weakref.WeakSet()
        # For a store whose owner has not closed it when the process ends.
        self.close_at_exit: Callable[[], None] | None = None

    @abstractmethod
    def locate(self, path: str = "") -> Path | str:
        """The full path or URL, with no credentials in it."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What a folder holds; nothing if it is not there."""

    @abstractmethod
    def files(self) -> dict[str, int]:
        """The size of each file, at any depth. If this is itself a file, its path is ""."""

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def open(self, path: str) -> BinaryIO: ...

    @abstractmethod
    def write(self, path: str, content: bytes) -> None:
        """Store a small file at once."""

    @abstractmethod
    def create(self, folder: str) -> bool:
        """Make a new folder. Of any number that try at once, only one gets True."""

    @abstractmethod
    def lock(self, folder: str) -> Callable[[], None] | None:
        """Make a folder this process's. Returns what unlocks it, or None if it is another's."""

    def check_writable(self, folder: str) -> None:  # noqa: B027 - on a disk, writing tells at once
        """Raise StorageError now, if files written later could not be stored."""

    def local(self, path: str) -> Path:
        """Where on this machine to write a file, so that it ends up at `path`."""
        raise NotImplementedError(f"{self.locate()} is open for reading only")

    def remove(self, path: str) -> None:
        self.local(path).unlink(missing_ok=True)

    def identify(self, path: str) -> str:
        """The same text for every spelling of one place."""
        return str(self.locate(path))

    def source(self, path: str) -> Source:
        return Source(path.rpartition("/")[2], str(self.locate(path)), partial(self.open, path))

    def sources(self, folder: str) -> list[Source]:
        return [self.source(posixpath.join(folder, n)) for n in event_files(self.names(folder))]

    def folder_for_events(self, folder: str) -> Path:
        """Like `local`, with what a writer needs of the folder's earlier files."""
        return self.local(folder)

    def sync(self) -> None:
        """Make the events written so far as safe as a checkpoint that is written next."""
        for event_file in list(self.event_files):
            event_file.sync()

    def close(self) -> None:  # noqa: B027 - a disk has nothing to finish
        """Finish storing what was written."""
