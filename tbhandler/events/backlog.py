"""The records that wait, within a bound, for a failing disk to recover."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.events.records import frame, unframe

LIMIT_BYTES = 64_000_000
_OVERHEAD_BYTES = 120  # Python's own memory per entry, which matters for small records


@dataclass(slots=True)
class _Entry:
    record: bytes


class Backlog:
    """A queue of records. Past its limit it drops the oldest heavy summaries, then scalars.

    The markers of a resume are never dropped.
    """

    def __init__(self) -> None:
        self.dropped_heavy = 0
        self.dropped_scalars = 0
        self._bytes = 0
        self._entries: deque[_Entry] = deque()
        self._heavy: deque[_Entry] = deque()
        self._markers: deque[bytes] = deque()  # older than every entry

    def __bool__(self) -> bool:
        return bool(self._markers or self._entries)

    def add(self, record: bytes) -> None:
        entry = _Entry(record)
        self._entries.append(entry)
        self._bytes += len(record) + _OVERHEAD_BYTES
        event = Event.FromString(unframe(record))
        if not _is_marker(event) and len(_scalars(event)) < _summary_count(event):
            self._heavy.append(entry)
        while self._bytes > LIMIT_BYTES and self._heavy:
            self._keep_only_scalars(self._heavy.popleft())
        while self._bytes > LIMIT_BYTES:
            self._drop_oldest()

    def first(self) -> bytes:
        """The oldest record, which is empty if all of it was dropped."""
        return self._markers[0] if self._markers else self._entries[0].record

    def remove_first(self) -> None:
        if self._markers:
            self._markers.popleft()
        else:
            self._pop_entry()

    def _pop_entry(self) -> bytes:
        entry = self._entries.popleft()
        if self._heavy and self._heavy[0] is entry:
            self._heavy.popleft()
        self._bytes -= len(entry.record) + _OVERHEAD_BYTES
        return entry.record

    def _keep_only_scalars(self, entry: _Entry) -> None:
        event = Event.FromString(unframe(entry.record))
        scalars = _scalars(event)
        self.dropped_heavy += _summary_count(event) - len(scalars)
        rest = Event(wall_time=event.wall_time, step=event.step, summary={"value": scalars})
        record = frame(rest.SerializeToString()) if scalars else b""
        self._bytes -= len(entry.record) - len(record)
        entry.record = record

    def _drop_oldest(self) -> None:
        record = self._pop_entry()
        event = Event.FromString(unframe(record))
        if _is_marker(event):
            self._markers.append(record)
        else:
            self.dropped_scalars += len(event.summary.value)


def _scalars(event: Event) -> list[object]:
    return [value for value in event.summary.value if value.HasField("simple_value")]


def _summary_count(event: Event) -> int:
    return len(event.summary.value) + event.HasField("graph_def")


def _is_marker(event: Event) -> bool:
    return event.HasField("session_log") or any(
        value.HasField("obsolete_old_style_histogram") for value in event.summary.value[:1]
    )
