"""From a path or URL to its storage."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import PathLike, is_url, local_path
from tbhandler.storage.base import Storage
from tbhandler.storage.local import LocalDir

_shared: ContextVar[tuple[str, Storage] | None] = ContextVar("shared_storage", default=None)


def locate(path: PathLike) -> str:
    """A URL, or an absolute path."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ConfigError(f"got {path!r} as a folder; expected a path or a URL")
    text = os.fspath(path).removeprefix("file://")
    return text if is_url(text) else str(local_path(text))


def open_storage(path: PathLike, *, writing: bool = False) -> Storage:
    location = locate(path)
    if not is_url(location):
        return LocalDir(location)
    from tbhandler.storage.remote import RemoteDir
    from tbhandler.storage.spooled import SpooledDir

    return SpooledDir(location) if writing else RemoteDir(location)


@contextmanager
def writing_to(path: PathLike) -> Iterator[Storage]:
    """The storage that this thread is sharing for that place, or else one of the caller's own."""
    shared = _shared.get()
    if shared is not None and shared[0] == locate(path):
        yield shared[1]
    else:
        with closing(open_storage(path, writing=True)) as storage:
            yield storage


@contextmanager
def sharing(path: PathLike, storage: Storage) -> Iterator[None]:
    """Runs that this thread opens meanwhile use this storage, so `sync` covers their events."""
    token = _shared.set((locate(path), storage))
    try:
        yield
    finally:
        _shared.reset(token)
