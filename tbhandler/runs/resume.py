"""Going on in a folder that earlier attempts wrote to, so that each step shows one point."""

from __future__ import annotations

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
        self._earlier = EarlierEvents(sources)
        self._first_stale_step = first_stale_step
        self._graph: Event | None = None
        self._awaits_first_point = False
        self._followers: Sequence[Resume] = ()
        self._supersede()

    @property
    def kinds(self) -> dict[str, str]:
        """What each earlier tag holds."""
        return {tag: kind for tag, kind in self._earlier.kinds.items() if kind}

    def lead(self, followers: Sequence[Resume]) -> None:
        """If the first point here comes before the announced step, all go back to its step.

        A follower also goes back by itself, if its own first point would repeat an earlier one.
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
        repeats = any(self._earlier.reaches(value.tag, event.step) for value in values)
        if self._followers or repeats:
            for resume in (self, *self._followers):
                resume._go_back_to(event.step)
        self._awaits_first_point = False

    def _go_back_to(self, step: int) -> None:
        if self._awaits_first_point and step < self._first_stale_step:
            self._first_stale_step = step
            self._supersede()
            if self._graph is not None:
                self.append(self._graph)

    def _supersede(self) -> None:
        for marker in self._earlier.markers(self._first_stale_step):
            self._write(marker)
        with suppress(OSError):
            supersede_embeddings(self._file.folder, self._first_stale_step)

    def _write(self, event: Event) -> None:
        self._file.append(frame(event.SerializeToString()))
