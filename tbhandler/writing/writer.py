"""The one verb: `write(step, {tag: value})`."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.common.errors import ConfigError, SummaryError
from tbhandler.common.paths import PathLike, is_url, local_path
from tbhandler.common.steps import as_step
from tbhandler.common.warnings import Warnings
from tbhandler.events.file import EventFile
from tbhandler.events.records import frame
from tbhandler.events.values import SCALARS, Value, kind_of
from tbhandler.summaries.embedding import Embedding
from tbhandler.summaries.gather import PLAIN_NUMBERS, are_plain, gather
from tbhandler.summaries.graphs.graph import Graph
from tbhandler.summaries.scalar import ScalarEvent
from tbhandler.writing.outputs import Output
from tbhandler.writing.projector import add_embedding

_Self = TypeVar("_Self", bound="Writer")
_FLOAT32_MAX = 3.4028235677973366e38
_MAX_CACHED_TAGS = 20_000


class _SecondKind(Exception):
    """Its arguments are the reason, and the value's kind."""


class Writer:
    """Writes summaries to one local folder. What `write` has returned from is in the file.

    `outputs` are fed too; with no folder, only they are. Threads may share a writer, and child
    processes may inherit or unpickle one.

        with Writer("any/folder") as writer:
            writer.write(1, {"loss": 0.5})
    """

    def __init__(
        self,
        folder: PathLike | None,
        *,
        outputs: Iterable[Output] = (),
        filename_suffix: str = "",
    ) -> None:
        if folder is not None and is_url(folder):
            raise ConfigError("a Writer takes a local folder; for an object store, use Run")
        self.path = None if folder is None else local_path(folder)
        self.outputs = list(outputs)
        self.closed = False
        self._kinds: dict[str, str] = {}
        self._scalar_events: dict[tuple[str, ...], ScalarEvent] = {}
        self._cached_tags = 0
        self._warnings = self._new_warnings()
        self.event_file = None if self.path is None else self._open(self.path, filename_suffix)

    def write(
        self, step: int, values: Mapping[str, Any], *, wall_time: float | None = None
    ) -> None:
        """Write numbers, text and typed values at a step, as one event.

        If some are bad, the rest are written and then SummaryError names them. An I/O fault
        never raises.
        """
        if type(step) is not int:
            step = as_step(step)
        if wall_time is None:
            wall_time = time.time()
        # Tags that have been written as scalars before need no more checks.
        if not (
            type(values) is dict
            and are_plain(map(type, values.values()))
            and self._write_known_scalars(step, wall_time, values)
        ):
            self._write_any(step, wall_time, values)

    def write_graph(self, graph: Any) -> None:
        """Write a `Graph`, or anything that `Graph` takes without a sample input."""
        self.write(0, {"graph": graph if isinstance(graph, Graph) else Graph(graph)})

    def flush(self) -> None:
        """Retry whatever an I/O fault has held back. Nothing else is ever buffered."""
        if self.event_file is not None:
            self.event_file.flush()

    def close(self) -> None:
        self.closed = True
        self._scalar_events.clear()
        if self.event_file is not None:
            self.event_file.close()

    def _new_warnings(self) -> Warnings:
        return Warnings()

    def _open(self, folder: Path, suffix: str) -> EventFile:
        return EventFile(folder, self._warnings, suffix=suffix)

    def _write_known_scalars(self, step: int, wall_time: float, scalars: dict[str, Any]) -> bool:
        # Taking the event out of the cache makes it this call's own, with no lock.
        tags, numbers = tuple(scalars), scalars.values()
        event = self._scalar_events.pop(tags, None)
        if event is None or self.closed:
            return False
        try:
            # One call tests them all: any NaN, infinity or huge number makes the norm fail.
            all_finite = math.hypot(*numbers) < _FLOAT32_MAX
            payload = event.encode(step, wall_time, numbers)
        except (OverflowError, ValueError):
            return False
        self._scalar_events[tags] = event
        if self.event_file is not None:
            self.event_file.append(frame(payload))
        if not all_finite:
            self._warn_if_not_finite(step, scalars)
        if self.outputs:
            self._feed_outputs(step, scalars)
        return True

    def _write_any(self, step: int, wall_time: float, values: Mapping[str, Any]) -> None:
        if self.closed:
            raise ValueError(f"the writer of {self.path} is closed")
        gathered = gather(values)
        only_scalars = are_plain(map(type, gathered.values()))
        if only_scalars and self._write_known_scalars(step, wall_time, gathered):
            return
        event = Event(wall_time=wall_time, step=as_step(step))
        written, problems, second_kinds = {}, {}, {}
        for tag, value in gathered.items():
            try:
                self._add(event, tag, value)
                written[tag] = math.nan if value is None else value
            except _SecondKind as error:
                problems[tag], second_kinds[tag] = error.args
            except Exception as error:
                is_plain = type(error) in (ValueError, TypeError)
                problems[tag] = str(error) if is_plain else f"{type(error).__name__}: {error}"
        if event.summary.value:
            self._append(event)
        if only_scalars and written and not problems:
            self._remember_scalars(tuple(written))
        self._warn_if_not_finite(step, {tag: gathered[tag] for tag in written})
        self._feed_outputs(step, written)
        if problems:
            raise SummaryError(problems, second_kinds)

    def _add(self, event: Event, tag: str, value: Any) -> None:
        if isinstance(value, Exception):
            raise value
        if not tag:
            raise ValueError("a tag cannot be empty")
        if value is None or type(value) is float:
            self._hold_to_one_kind(tag, SCALARS)
            stored = Value(tag=tag, simple_value=math.nan if value is None else value)
            event.summary.value.append(stored)
        elif isinstance(value, Graph):
            if self.event_file is not None:
                self._append(Event(wall_time=event.wall_time, graph_def=value.serialized))
        elif isinstance(value, Embedding):
            self._add_embedding(tag, event.step, value)
        else:
            encoded = value.encode(tag)
            for stored in encoded:
                self._hold_to_one_kind(stored.tag, kind_of(stored))
            event.summary.value.extend(encoded)

    def _add_embedding(self, tag: str, step: int, embedding: Embedding) -> None:
        if self.path is not None:
            files = embedding.encode()
            try:
                add_embedding(self.path, tag, step, files)
            except OSError as error:
                self._warnings.once("embedding", f"the embedding {tag!r} was not saved: {error}")

    def _hold_to_one_kind(self, tag: str, kind: str) -> None:
        held = self._kinds.setdefault(tag, kind)
        if kind and held != kind:
            why = f"the tag holds {held}, so it cannot take {kind}; use another tag"
            raise _SecondKind(why, kind)

    def _append(self, event: Event) -> None:
        if self.event_file is not None:
            self.event_file.append(frame(event.SerializeToString()))

    def _remember_scalars(self, tags: tuple[str, ...]) -> None:
        self._cached_tags += len(tags)
        if self._cached_tags > _MAX_CACHED_TAGS:
            self._scalar_events.clear()
            self._cached_tags = len(tags)
        self._scalar_events[tags] = ScalarEvent(tags)

    def _warn_if_not_finite(self, step: int, values: Mapping[str, Any]) -> None:
        for tag, value in values.items():
            if type(value) in PLAIN_NUMBERS and not abs(float(value)) < _FLOAT32_MAX:
                self._warnings.once(
                    "not finite", f"{tag!r} is {value} at step {step}, its run's first such value"
                )

    def _feed_outputs(self, step: int, values: Mapping[str, Any]) -> None:
        for output in self.outputs:
            try:
                output.write(step, values)
            except Exception as error:
                name = type(output).__name__
                self._warnings.once(
                    ("output", name), f"the output {name} failed at step {step}: {error!r}"
                )

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process appends to the same file. The rest stays with the original."""
        return self.__dict__ | {"outputs": [], "_scalar_events": {}}

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
