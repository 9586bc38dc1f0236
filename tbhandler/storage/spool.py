"""The local folders where files wait for their upload."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tbhandler.common.paths import PARTIAL_SUFFIX, local_path
from tbhandler.storage.locks import FolderLock
from tbhandler.storage.remote import RemoteDir

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST")
_held: set[Path] = set()  # locks cannot tell this process's own spools from a dead one's


class Spool:
    """One job's files, under `files`. They belong under the key that `target` gives."""

    def __init__(self, folder: Path, lock: FolderLock) -> None:
        self.folder = folder
        self.files = folder / "files"
        self.target = (folder / "target").read_text(encoding="utf-8")
        self._lock = lock
        _held.add(folder)

    @classmethod
    def create(cls, remote: RemoteDir) -> Spool:
        home = _home(remote)
        home.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=home))
        _held.add(folder)
        lock = FolderLock.acquire(folder)
        if lock is None:
            raise BlockingIOError(f"{folder} is in use")
        (folder / "target").write_text(remote.root, encoding="utf-8")
        return cls(folder, lock)

    @classmethod
    def abandoned(cls, remote: RemoteDir) -> Iterator[Spool]:
        """What dead processes left for the same bucket."""
        for folder in sorted(target.parent for target in _home(remote).glob("*/target")):
            spool = None
            with suppress(FileNotFoundError):  # another start got there first
                lock = None if folder in _held else FolderLock.acquire(folder)
                spool = cls(folder, lock) if lock else None
            if spool is not None:
                yield spool

    def whole_files(self) -> list[Path]:
        found = (Path(top, name) for top, _, names in os.walk(self.files) for name in names)
        return sorted(path for path in found if not path.name.endswith(PARTIAL_SUFFIX))

    def key(self, file: Path) -> str:
        return f"{self.target}/{file.relative_to(self.files).as_posix()}"

    def release(self, *, uploaded: bool) -> None:
        if uploaded:
            for file in self.whole_files():
                delete(file)
            (self.folder / "target").unlink(missing_ok=True)
        self._lock.release()
        if uploaded:
            shutil.rmtree(self.folder, ignore_errors=True)
        _held.discard(self.folder)


def delete(file: Path) -> None:
    with suppress(OSError):
        if os.name == "nt":  # which deletes no read-only file
            file.chmod(stat.S_IWRITE)
        file.unlink()


def _home(remote: RemoteDir) -> Path:
    """Each bucket has its own, so that files never go to a namesake on another server."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    spools = local_path(os.environ.get("TBHANDLER_SPOOL") or f"{cache}/tbhandler/spool")
    endpoints = [os.environ.get(name) for name in _ENDPOINT_VARIABLES]
    store = (
        remote.scheme,
        urlsplit(remote.secret_url).netloc,
        remote.fs.storage_options.get("endpoint_url"),
    )
    return spools / hashlib.sha256(repr((store, endpoints)).encode()).hexdigest()[:16]
