"""A folder in an object store, through fsspec."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tbhandler.common.errors import ConfigError, StorageError, require
from tbhandler.common.paths import hide_credentials
from tbhandler.storage.base import Storage

_CLAIM_NAME = ".claim"
_DRIVERS = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
}
# These have no real folders, and making one there would make a mistyped bucket.
_BUCKET_SCHEMES = (*_DRIVERS, "abfs", "az")
_READ_BLOCK_BYTES = 8 << 20


class RemoteDir(Storage):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = hide_credentials(url).rstrip("/")
        self.secret_url = url.rstrip("/")  # never for a message
        self.scheme = url.partition("://")[0].lower()
        if self.scheme in _DRIVERS and hide_credentials(url) != url:
            raise ConfigError(f"{self.url}: give credentials in the environment, not in the URL")
        require(*_DRIVERS.get(self.scheme, ("fsspec", "s3")))
        from fsspec.core import url_to_fs

        with self.failing_to("open"):
            self.fs, root = url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
        self.root: str = root.rstrip("/")

    def locate(self, path: str = "") -> str:
        return f"{self.url}/{path}".rstrip("/")

    def identify(self, path: str) -> str:
        return f"{self.secret_url}/{path}"

    def key(self, path: str) -> str:
        return f"{self.root}/{path}".rstrip("/")

    def names(self, folder: str) -> list[str]:
        with self.failing_to("read"), suppress(FileNotFoundError):
            keys = (key.rstrip("/") for key in self.fs.ls(self.key(folder), detail=False))
            return [key.rpartition("/")[2] for key in keys if key != self.key(folder)]
        return []

    def files(self) -> dict[str, int]:
        with self.failing_to("read"):
            found = self.fs.find(self.root, detail=True)
        return {key[len(self.root) + 1 :]: about["size"] for key, about in found.items()}

    def exists(self, path: str) -> bool:
        return bool(self.names(path))

    def open(self, path: str) -> BinaryIO:
        with self.failing_to("read"):
            return self.fs.open(self.key(path), "rb", block_size=_READ_BLOCK_BYTES)

    def write(self, path: str, content: bytes) -> None:
        with self.failing_to("write to"):
            self.fs.pipe_file(self._make_parent(self.key(path)), content)

    def upload(self, file: Path, key: str) -> None:
        self.fs.put_file(str(file), self._make_parent(key))

    def create(self, folder: str) -> bool:
        key, token = self.key(f"{folder}/{_CLAIM_NAME}"), os.urandom(16).hex().encode()
        with self.failing_to("write to"):
            try:
                self.fs.pipe_file(self._make_parent(key), token, mode="create")
            except Exception:
                # Stores name a lost race in many ways, and a retry can lose to its own first try.
                with suppress(FileNotFoundError):
                    return bool(self.fs.cat_file(key) == token)
                raise
        return True

    def lock(self, folder: str) -> Callable[[], None]:
        """A store cannot tell whether a writer lives, so this keeps no one out."""
        self.check_writable(folder)
        return lambda: None

    def check_writable(self, folder: str) -> None:
        self.write(posixpath.join(folder, _CLAIM_NAME), b"")

    def _make_parent(self, key: str) -> str:
        if self.scheme not in _BUCKET_SCHEMES:
            self.fs.makedirs(key.rpartition("/")[0], exist_ok=True)
        return key

    @contextmanager
    def failing_to(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Not chained: a client's own exception may quote a signed URL.
            why = hide_credentials(" ".join(str(error).split()) or type(error).__name__)
            raise StorageError(f"cannot {verb} {self.url}: {why}") from None
