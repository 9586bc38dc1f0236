"""Going on in a folder that earlier attempts wrote to, so that each step shows one point."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.events.file import EventFile
from tbhandler.events.reader import Source
from tbhandler.events.records import frame
from tbhandler.events.resume import EarlierEvents
from tbhandler.events.values import HPARAMS, LAYOUT, TEXT, kind_of
from tbhandler.writing.projector import supersede_embeddings

_KINDS_WITHOUT_A_CURVE = (TEXT, HPARAMS, LAYOUT)


class Resume:
    """Supersedes a folder's earlier points from a step on, and appends this attempt's events."""

    def __init__(self, file: EventFile, sources: Sequence[Source], first_stale_step: int) -> None:
        self._file = file
        self.earlier = EarlierEvents(sources, first_stale_step)
        self._first_stale_step = first_stale_step
        self._graph: Event | None = None
        self._awaits_first_point = False
        self._followers: Sequence[Resume] = ()
        self._supersede()

    def lead(self, followers: Sequence[Resume]) -> None:
        """From now on, a first point that repeats an earlier one supersedes from its own step.

        If that happens here, the followers go back as well.
        """
        self._followers = followers
        for resume in (self, *followers):
            resume._awaits_first_point = True

    def append(self, event: Event) -> None:
        if event.graph_def:
            self._graph = event
            event.step = self._first_stale_step  # or the markers would take it along
        elif self._awaits_first_point:
            self._make_room(event)
        self._write(event)

    def _make_room(self, event: Event) -> None:
        values = event.summary.value
        if all(kind_of(value) in _KINDS_WITHOUT_A_CURVE for value in values):
            return
        standing = self.earlier.standing_steps
        if any(standing.get(value.tag, -math.inf) >= event.step for value in values):
            for resume in (self, *self._followers):
                resume._go_back_to(event.step)
        self._awaits_first_point = False

    def _go_back_to(self, step: int) -> None:
        if self._awaits_first_point and step < self._first_stale_step:
            self._first_stale_step = step
            self.earlier.cut_back(step)
            self._supersede()
            if self._graph is not None:
                self.append(self._graph)

    def _supersede(self) -> None:
        for marker in self.earlier.markers(self._first_stale_step):
            self._write(marker)
        with suppress(OSError):
            supersede_embeddings(self._file.folder, self._first_stale_step)

    def _write(self, event: Event) -> None:
        self._file.append(frame(event.SerializeToString()))
