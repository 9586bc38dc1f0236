"""A folder on a disk."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tbhandler.common.errors import StorageError
from tbhandler.storage.base import Storage
from tbhandler.storage.locks import FolderLock

_READ_BUFFER_BYTES = 1 << 16


class LocalDir(Storage):
    def __init__(self, root: str) -> None:
        super().__init__()
        self.root = Path(root)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return LocalDir, (str(self.root),)

    def locate(self, path: str = "") -> Path:
        return self.root / path

    def local(self, path: str) -> Path:
        return self.root / path

    def identify(self, path: str) -> str:
        return os.path.normcase(os.path.realpath(self.root / path))

    def names(self, folder: str) -> list[str]:
        with self._failing_to("read", folder), suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self.root / folder)
        return []

    def files(self) -> dict[str, int]:
        if self.root.is_file():
            return {"": self.root.stat().st_size}
        sizes, seen = {}, set()
        for folder, subfolders, names in os.walk(self.root, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders.sort()
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    sizes[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return sizes

    def exists(self, path: str) -> bool:
        return (self.root / path).exists()

    def open(self, path: str) -> BinaryIO:
        with self._failing_to("read", path):
            return (self.root / path).open("rb", _READ_BUFFER_BYTES)

    def write(self, path: str, content: bytes) -> None:
        with self._failing_to("write to", path):
            (self.root / path).write_bytes(content)

    def create(self, folder: str) -> bool:
        with self._failing_to("write to", folder):
            (self.root / folder).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (self.root / folder).mkdir()
                return True
        return False

    def lock(self, folder: str) -> Callable[[], None] | None:
        with self._failing_to("write to", folder):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            lock = FolderLock.acquire(self.root / folder)
        return lock.release if lock else None

    @contextmanager
    def _failing_to(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"cannot {verb} {self.root / path}: {error.strerror}") from error
