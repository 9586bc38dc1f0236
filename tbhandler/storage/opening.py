"""From a path or URL to its storage."""

from __future__ import annotations

import os

from tbhandler.errors import ConfigError
from tbhandler.paths import PathLike, is_url, local_path
from tbhandler.storage.base import Storage
from tbhandler.storage.local import LocalDir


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
