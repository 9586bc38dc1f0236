"""Names and paths that are safe on every system, and files that appear whole."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_URL_SECRETS = re.compile(
    r"(?<=://)(?:[^/\s:]+:\S+|[^/\s]+)(?=@)"
    r"|(?<=[?&;])([\w-]*(?:sig|token|key|secret|password|credential)[\w-]*=)[^&;\s]+",
    re.IGNORECASE,
)
# TensorBoard takes anything with "tfevents" in its name for an event file.
_UNSAFE = re.compile(
    r'[\x00-\x1f<>:"/\\|?*%\ud800-\udfff]|^\.|[. ]$|t(?=fevents)'
    r"|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))."
)
_LONGEST_NAME_BYTES = 160


def is_url(path: PathLike) -> bool:
    return _URL.match(os.fspath(path)) is not None


def hide_credentials(text: str) -> str:
    """Mask the user, password and signed parameters of any URL in a text."""
    return _URL_SECRETS.sub(lambda match: f"{match[1] or ''}***", text)


def local_path(path: PathLike) -> Path:
    """An absolute path, so that a later change of directory does not move the logs."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def safe_name(text: str) -> str:
    """One path component for any text. Different texts get different names."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", text) or "%"
    encoded = name.encode()
    if len(encoded) > _LONGEST_NAME_BYTES:
        start = encoded[: _LONGEST_NAME_BYTES - 9].decode(errors="ignore")
        return f"{start}%{zlib.crc32(encoded):08x}"
    return name


def readable_name(text: str) -> str:
    """One path component for any text, for people to read. Different texts may share it."""
    return re.sub("%(?:[0-9A-F]{2})?", "_", safe_name(text))


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts run 2 before run 10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes its name only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
