"""Reading the events of a file, as far as it is whole."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.common.errors import log
from tbhandler.events.records import CHECKSUM_BYTES, HEADER_BYTES, DamagedRecord, read_payloads


class Source(NamedTuple):
    """An event file, on a disk or in a store."""

    name: str
    location: str
    open: Callable[[], BinaryIO]


def event_files(names: Iterable[str]) -> list[str]:
    """The names that TensorBoard reads, in its order."""
    return sorted(name for name in names if "tfevents" in name)


def read_events(
    source: Source, parse: Callable[[bytes], Any] = Event.FromString, *, warn: bool = True
) -> Iterator[Any]:
    """Yield a file's events. A torn end is no fault; damage gets a warning and ends the file."""
    with source.open() as file:
        try:
            for payload in read_payloads(file):
                try:
                    yield parse(payload)
                except DecodeError:
                    record_bytes = HEADER_BYTES + len(payload) + CHECKSUM_BYTES
                    raise DamagedRecord(file.tell() - record_bytes) from None
        except DamagedRecord as damage:
            if warn:
                log.warning(
                    "%s: the record at byte %d is damaged; only those before it were read",
                    *(source.location, damage.offset),
                )
