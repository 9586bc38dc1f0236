"""TensorBoard's record framing: length, its checksum, payload, its checksum."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO

from fastcrc.crc32 import iscsi as crc32c

HEADER_BYTES = 12
CHECKSUM_BYTES = 4
_CHUNK_BYTES = 4 << 20
_LENGTH = struct.Struct("<Q")
_pack_checksum = struct.Struct("<I").pack


class DamagedRecord(Exception):
    """The record at `offset` is not what was written."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def _masked(crc: int) -> bytes:
    return _pack_checksum(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@lru_cache(maxsize=1024)
def _header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _masked(crc32c(packed))


@lru_cache(maxsize=1024)
def _length(header: bytes) -> int | None:
    (length,) = _LENGTH.unpack_from(header)
    return length if _header(length) == header else None


def frame(payload: bytes) -> bytes:
    return _header(len(payload)) + payload + _masked(crc32c(payload))


def unframe(record: bytes) -> bytes:
    return record[HEADER_BYTES:-CHECKSUM_BYTES]


def read_payloads(file: BinaryIO) -> Iterator[bytes]:
    """Yield each whole record's payload, up to a torn end. Raises DamagedRecord."""
    size = file.seek(0, os.SEEK_END)
    offset = file.seek(0)
    read = file.read
    while offset + HEADER_BYTES <= size:
        length = _length(read(HEADER_BYTES))
        if length is None:
            raise DamagedRecord(offset)
        end = offset + HEADER_BYTES + length + CHECKSUM_BYTES
        if end > size:
            return
        if length > _CHUNK_BYTES and not _holds_payload(file, length):
            raise DamagedRecord(offset)
        payload = read(length)
        if read(CHECKSUM_BYTES) != _masked(crc32c(payload)):
            raise DamagedRecord(offset)
        yield payload
        offset = end


def _holds_payload(file: BinaryIO, length: int) -> bool:
    """Check a large record in chunks first, so that a false length allocates nothing."""
    start, crc = file.tell(), 0
    for done in range(0, length, _CHUNK_BYTES):
        crc = crc32c(file.read(min(_CHUNK_BYTES, length - done)), crc)
    stored = file.read(CHECKSUM_BYTES)
    file.seek(start)
    return stored == _masked(crc)
