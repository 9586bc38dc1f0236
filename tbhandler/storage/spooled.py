"""Writing to an object store: through a local spool, uploaded in the background."""

from __future__ import annotations

import atexit
import os
import posixpath
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from tbhandler.common.errors import StorageError, log
from tbhandler.common.paths import whole_file
from tbhandler.common.warnings import Warnings
from tbhandler.events.file import CHECK_EVERY_SECS, is_sealed, seal
from tbhandler.events.reader import event_files
from tbhandler.storage.remote import RemoteDir
from tbhandler.storage.spool import Spool, delete
from tbhandler.writing.projector import CONFIG_NAME

FIRST_CUT_SECS, LAST_CUT_SECS = 60.0, 900.0
CLOSE_WAIT_SECS = 60.0  # and a second for each megabyte that is left
_RETRY_SECS = 1.0


def cut_intervals() -> Iterator[float]:
    """Short at first, while someone watches; then long, since TensorBoard lists every piece."""
    interval = FIRST_CUT_SECS
    while True:
        yield interval
        interval = min(interval * 1.1, LAST_CUT_SECS)


class SpooledDir(RemoteDir):
    """Event files go up in pieces that never change. A checkpoint follows its step's events."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._pid = os.getpid()
        self._uploaded: dict[Path, tuple[int, int]] = {}
        self._in_round: list[Path] = []
        self._removals: list[str] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._give_up_at = 0.0
        self._is_failing = self._has_waited = False
        self._warnings = Warnings()
        self.names("")  # connect now: exit hooks run last first, and ours needs the client open
        with self.failing_to("keep a local spool for"):
            self._spool = Spool.create(self)
        try:
            for abandoned in Spool.abandoned(self):
                self._recover(abandoned)
        except BaseException:
            self._spool.release(uploaded=True)
            raise
        self._thread = threading.Thread(target=self._work, name="tbhandler-upload", daemon=True)
        self._thread.start()
        atexit.register(self._at_exit)

    def local(self, path: str) -> Path:
        return self._spool.files / path

    def remove(self, path: str) -> None:
        with self._lock:
            self._removals.append(path)
            if self.local(path) not in self._in_round:
                delete(self.local(path))

    def folder_for_events(self, folder: str) -> Path:
        if CONFIG_NAME in self.names(folder):  # new embeddings are added to this list
            path = posixpath.join(folder, CONFIG_NAME)
            with self.open(path) as stored, whole_file(self.local(path)) as copy:
                copy.write(stored.read())
        return self.local(folder)

    def close(self) -> None:
        if os.getpid() != self._pid or self._has_waited:
            return
        wait_secs = CLOSE_WAIT_SECS + sum(map(_size, self._spool.whole_files())) / 1e6
        self._give_up_at = time.monotonic() + wait_secs
        self._closing.set()
        if threading.current_thread().name in (self._thread.name, "fsspecIO"):
            return  # the garbage collector called, on a thread that the upload needs
        self._has_waited = True
        atexit.unregister(self._at_exit)
        self._thread.join(wait_secs)
        if self._thread.is_alive() or self._is_failing:
            log.error(
                "not everything reached %s; the rest waits in %s for this machine's next start",
                *(self.url, self._spool.folder),
            )

    def _at_exit(self) -> None:
        # Thread pools take no more work by now, and the store's client hands some to one.
        if getattr(self.fs, "async_impl", False) and os.getpid() == self._pid:
            self.fs.loop.set_default_executor(_InlineExecutor())
        if self.close_at_exit is not None:
            self.close_at_exit()
        self.close()

    def _work(self) -> None:
        intervals = cut_intervals()
        while not self._closing.wait(next(intervals)):
            self._try_round()
        while not self._try_round() and time.monotonic() + _RETRY_SECS < self._give_up_at:
            time.sleep(_RETRY_SECS)
        self._spool.release(uploaded=not self._is_failing)

    def _try_round(self) -> bool:
        try:
            with self.failing_to("upload to"):
                self._round()
        except StorageError as error:
            message = f"{error}; training goes on, and the files wait on this machine"
            self._warnings.once("upload", message)
            self._is_failing = True
        else:
            self._warnings.forget("upload")
            self._is_failing = False
        return not self._is_failing

    def _round(self) -> None:
        with self._lock:
            # Whatever is here now came after its events, which the cut below takes along.
            removals = list(self._removals)
            for path in removals:
                delete(self.local(path))
            self._in_round = [f for f in self._spool.whole_files() if not _holds_events(f)]
        pieces = self._cut()
        newest = {piece.parent: piece for piece in pieces}.values()
        for file in (*pieces, *self._in_round):
            status = file.stat()
            if self._uploaded.get(file) != (status.st_size, status.st_mtime_ns):
                self.upload(file, self._spool.key(file))
            # Writers name their next piece after the newest, and add to the projector's list.
            if file in newest or file.name == CONFIG_NAME:
                self._uploaded[file] = (status.st_size, status.st_mtime_ns)
            else:
                self._uploaded.pop(file, None)
                delete(file)
        for path in removals:
            with suppress(FileNotFoundError, PermissionError):  # keeping too much loses nothing
                self.fs.rm_file(self.key(path))
            self._removals.remove(path)

    def _cut(self) -> list[Path]:
        """Finish every event file in the spool, and return them."""
        pieces = list(filter(_holds_events, self._spool.whole_files()))
        for event_file in list(self.event_files):
            event_file.cut()
        for piece in pieces:
            if not is_sealed(piece.stat()):
                seal(piece)
        self._closing.wait(2 * CHECK_EVERY_SECS)  # child processes notice a seal within one check
        return pieces

    def _recover(self, spool: Spool) -> None:
        uploaded = False
        try:
            with self.failing_to("upload an earlier job's files to"):
                for file in sorted(spool.whole_files(), key=lambda file: not _holds_events(file)):
                    key = spool.key(file)
                    is_there = _holds_events(file) and self.fs.exists(key)
                    if not is_there or self.fs.size(key) < _size(file):
                        self.upload(file, key)
            uploaded = True
        except StorageError as error:
            if spool.target == self.root:
                raise  # a resume must see all that came before
            log.warning("%s; they stay in %s", error, spool.folder)
        finally:
            spool.release(uploaded=uploaded)


class _InlineExecutor(ThreadPoolExecutor):
    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def _holds_events(file: Path) -> bool:
    return bool(event_files([file.name]))


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return 0
