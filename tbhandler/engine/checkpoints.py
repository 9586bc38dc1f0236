"""Checkpoint files: `models/<run>/step-500.npz`, each whole or absent."""

from __future__ import annotations

import json
import os
import re
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tbhandler.common.errors import StorageError
from tbhandler.common.paths import whole_file
from tbhandler.storage import Storage

FORMAT = 1
_ABOUT = "about"
_NAME = re.compile(r"step-([0-9]+)(?:\.rewind-([0-9]+))?\.npz")


class Checkpoint(NamedTuple):
    """In one folder they sort oldest first. Each rewind starts a new `branch` of file names."""

    folder: str
    branch: int
    step: int

    @property
    def path(self) -> str:
        name = f"step-{self.step}{f'.rewind-{self.branch}' if self.branch else ''}.npz"
        return f"{self.folder}/{name}".lstrip("/")


def checkpoints_in(storage: Storage, folder: str) -> list[Checkpoint]:
    matches = filter(None, map(_NAME.fullmatch, storage.names(folder)))
    return sorted(Checkpoint(folder, int(match[2] or 0), int(match[1])) for match in matches)


def save(storage: Storage, path: str, arrays: Mapping[str, Any], init_from: str | None) -> None:
    about = {"format": FORMAT, "saved_at": time.time(), "init_from": init_from}
    with whole_file(storage.local(path)) as file:
        np.savez(file, **{**arrays, _ABOUT: json.dumps(about)})
        file.flush()
        os.fsync(file.fileno())


def load(storage: Storage, path: str) -> dict[str, np.ndarray]:
    with _opened(storage, path) as archive:
        return {key: archive[key] for key in archive.files if key != _ABOUT}


def describe(storage: Storage, path: str) -> dict[str, Any]:
    """When it was saved, and the `init_from` of its run."""
    with _opened(storage, path) as archive:
        return dict(json.loads(str(archive[_ABOUT])))


@contextmanager
def _opened(storage: Storage, path: str) -> Iterator[Any]:
    with storage.open(path) as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                if json.loads(str(archive[_ABOUT]))["format"] > FORMAT:
                    raise ValueError("a later tbhandler wrote it")
                yield archive
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise StorageError(
                f"{storage.locate(path)} is no usable checkpoint: {error}"
            ) from error
