"""A lock on a folder that ends with its process, however that dies."""

from __future__ import annotations

import errno
import io
import os
import sys
from contextlib import suppress
from pathlib import Path

LOCK_NAME = ".lock"

if sys.platform == "win32":
    import msvcrt

    def _try_lock(file: io.FileIO) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _try_lock(file: io.FileIO) -> None:
        # Unlike flock, this is not inherited, so a worker that outlives its parent holds nothing.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class FolderLock:
    """It keeps out other processes only: one process must not take it twice."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file

    @classmethod
    def acquire(cls, folder: Path) -> FolderLock | None:
        """None if another process has it. A file system without locks always gives it."""
        while True:
            lock = cls(io.FileIO(folder / LOCK_NAME, "a"))
            try:
                _try_lock(lock._file)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    lock._file.close()
                    return None
            if lock._is_in_place():
                return lock
            lock._file.close()  # its last holder removed it just now

    def release(self) -> None:
        with self._file, suppress(OSError):
            if self._is_in_place():
                os.unlink(self._file.name)

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._file.fileno()), os.stat(self._file.name))
        except FileNotFoundError:
            return False
