"""Appending records to a folder's event file: unbuffered, and through I/O faults."""

from __future__ import annotations

import errno
import io
import os
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.common.errors import StorageError, log
from tbhandler.common.forks import after_fork
from tbhandler.common.warnings import Warnings
from tbhandler.events.backlog import LIMIT_BYTES, Backlog
from tbhandler.events.naming import name_after
from tbhandler.events.reader import event_files
from tbhandler.events.records import frame

CHECK_EVERY_SECS = 1.0
_CHECK_EVERY_BYTES = 256 << 10
_SLOW_RETRY_SECS = 0.005
_SAME_FAULT_SECS = 600
_VERSION_RECORD = frame(Event(file_version="brain.Event:2").SerializeToString())


def seal(path: Path) -> None:
    """Tell every process that shares a file to stop appending. This needs no free space."""
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o222)


def is_sealed(status: os.stat_result) -> bool:
    return not status.st_mode & stat.S_IWUSR


class EventFile:
    """The growing end of a folder's events. Threads and child processes may share one.

    Opening raises StorageError. After that no I/O fault raises: records wait in a backlog.
    `after` is the name of an event file, kept elsewhere, that ours must sort after.
    """

    def __init__(
        self, folder: Path, warnings: Warnings, *, after: str = "", suffix: str = ""
    ) -> None:
        self.folder = folder
        self._warnings = warnings
        self._name = after
        self.suffix = os.urandom(4).hex() + suffix
        self._file: io.FileIO | None = None
        self._start_in_this_process()
        try:
            self._open()
        except OSError as error:
            self._release()
            raise StorageError(f"cannot write logs to {folder}: {error.strerror}") from error

    def _start_in_this_process(self) -> None:
        """A child keeps the file. What its parent has yet to write stays the parent's job."""
        self._lock = threading.RLock()  # re-entrant, since a signal handler may log
        self._backlog = Backlog()
        self._failing = self._draining = False
        self._check_at = self._retry_at = 0.0
        self._unchecked: list[bytes] = []
        self._unchecked_bytes = 0
        after_fork(self, EventFile._start_in_this_process)

    def append(self, record: bytes) -> None:
        with self._lock:
            now = time.monotonic()
            if now >= self._check_at or self._unchecked_bytes > _CHECK_EVERY_BYTES:
                self._check()
                self._check_at = now + CHECK_EVERY_SECS
            file = self._file
            if file is not None and not self._failing:
                try:
                    return self._write(file, record)
                except OSError as error:
                    self._fail(error)
            self._backlog.add(record)
            if now >= self._retry_at:
                self._drain()

    def flush(self) -> None:
        """Try again now to write whatever a fault has held back."""
        with self._lock:
            self._check()
            self._drain()

    def sync(self) -> None:
        """Make what is written survive a power loss too."""
        with self._lock, suppress(OSError):
            self.flush()
            if self._file is not None:
                os.fsync(self._file.fileno())

    def cut(self) -> None:
        """Finish the current file. The next record starts another."""
        with self._lock:
            self.flush()
            self._release(sealing=True)

    def close(self) -> None:
        with self._lock:
            self.flush()
            if self._backlog:
                log.error("%s still cannot be written; the points held back are lost", self.folder)
                self._report_drops()
            self._release()
            self._backlog = Backlog()

    def _open(self) -> io.FileIO:
        self.folder.mkdir(parents=True, exist_ok=True)
        last = max(event_files(os.listdir(self.folder)), default="")
        # Processes that share this writer meet in one file; TensorBoard follows only the last.
        shared = last.endswith(self.suffix) and not is_sealed((self.folder / last).stat())
        self._name = last if shared else name_after(max(last, self._name), self.suffix)
        self._file = file = io.FileIO(self.folder / self._name, "a")
        if file.tell() == 0:
            self._write(file, _VERSION_RECORD)
            self._unchecked.clear()
        return file

    def _write(self, file: io.FileIO, record: bytes) -> None:
        written = file.write(record)
        if written != len(record):
            # A torn record stalls its file. Do not finish it: a sibling may have appended since.
            self._abandon_torn(file, written)
            raise OSError(errno.ENOSPC, "no room for a whole record")
        self._unchecked.append(record)
        self._unchecked_bytes += written

    def _abandon_torn(self, file: io.FileIO, torn_bytes: int) -> None:
        holds_nothing = file.tell() - torn_bytes <= len(_VERSION_RECORD)
        self._release(sealing=not holds_nothing)
        if holds_nothing:
            (self.folder / self._name).unlink(missing_ok=True)

    def _release(self, *, sealing: bool = False) -> None:
        file, self._file = self._file, None
        self._unchecked, self._unchecked_bytes = [], 0
        if file is not None:
            with suppress(OSError), file:
                if sealing:
                    seal(self.folder / self._name)

    def _check(self) -> None:
        """Leave a file that was sealed or deleted, and keep what went into a deleted one."""
        unchecked, self._unchecked, self._unchecked_bytes = self._unchecked, [], 0
        if self._file is None:
            return
        try:
            status = os.fstat(self._file.fileno())
            if is_sealed(status):
                return self._release()
            if os.path.samestat(status, os.stat(self._file.name)):
                return
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
                return  # the file may well be there; a write will tell
        self._warn("removed", f"{self.folder} was removed; logging goes on in a new file there")
        self._release()
        for record in unchecked:
            self._backlog.add(record)

    def _fail(self, error: OSError) -> None:
        if not self._failing:
            self._warn(
                "failing",
                f"cannot write to {self.folder} ({error.strerror or error}); training goes on, and "
                f"up to {LIMIT_BYTES // 1_000_000} MB of points wait in memory until it works",
            )
        self._failing = True
        self._release()

    def _warn(self, fault: str, message: str) -> None:
        """A fault that comes and goes, or that strikes both of a run's files, is still one."""
        self._warnings.once(fault, message, quiet_secs=_SAME_FAULT_SECS)

    def _drain(self) -> None:
        if self._draining:
            return  # a signal handler interrupted the loop below, which will get to its record
        started, self._draining = time.monotonic(), True
        try:
            while self._backlog:
                self._write(self._file or self._open(), self._backlog.first())
                self._backlog.remove_first()
        except OSError as error:
            self._fail(error)
            # A fault that is slow to show may take only a small share of the training's time.
            elapsed = time.monotonic() - started
            self._retry_at = started + 10 * elapsed if elapsed > _SLOW_RETRY_SECS else 0.0
        else:
            if self._failing:
                log.info("%s can be written again", self.folder)
                self._report_drops()
            self._failing, self._retry_at = False, 0.0
        finally:
            self._draining = False

    def _report_drops(self) -> None:
        backlog = self._backlog
        if backlog.dropped_heavy or backlog.dropped_scalars:
            log.warning(
                "%s: dropped %d heavy summaries and %d scalars while it could not be written",
                *(self.folder, backlog.dropped_heavy, backlog.dropped_scalars),
            )
            backlog.dropped_heavy = backlog.dropped_scalars = 0

    def __getstate__(self) -> dict[str, Any]:
        shared = ("folder", "suffix", "_name", "_warnings")
        return {name: getattr(self, name) for name in shared} | {"_file": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_in_this_process()
