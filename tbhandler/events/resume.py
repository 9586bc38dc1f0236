"""The events that make TensorBoard drop an earlier attempt's points from a step on."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from tbhandler.events.reader import Source, read_events
from tbhandler.events.values import HPARAMS, IMAGES, LAYOUT, Value, kind_of, tensor_value

_CLEARING_FIELD = "obsolete_old_style_histogram"


class EarlierEvents:
    """What a folder's event files hold: each tag's kind, and how far it got.

    `standing_steps` has each tag's last step that is neither superseded nor about to be.
    """

    def __init__(self, sources: Iterable[Source], first_stale_step: float = math.inf) -> None:
        self.kinds: dict[str, str] = {}
        self.standing_steps: dict[str, int] = {}
        self._last_steps: dict[str, int] = {}
        self._layout: Value | None = None
        for source in sources:
            for event in read_events(source):
                step = event.step
                if starts_again(event):
                    self.cut_back(step)
                for value in event.summary.value:
                    tag = value.tag
                    if not self.kinds.get(tag):
                        self.kinds[tag] = kind_of(value)
                    if self.kinds[tag] == LAYOUT:
                        self._layout = value
                    self._last_steps[tag] = max(step, self._last_steps.get(tag, step))
                    if step < first_stale_step and not value.HasField(_CLEARING_FIELD):
                        self.standing_steps[tag] = max(step, self.standing_steps.get(tag, step))

    def cut_back(self, first_stale_step: int) -> None:
        """A tag's step before is not known any more, so the highest that it could be stands in."""
        for tag, step in self.standing_steps.items():
            self.standing_steps[tag] = min(step, first_stale_step - 1)

    def markers(self, first_stale_step: int) -> list[Event]:
        """The events to write, in order, before anything from that step on."""
        now = time.time()
        # The Python loader discards on START, but skips the first one that it sees in a run.
        start = Event(
            wall_time=now, step=first_stale_step, session_log={"status": SessionLog.START}
        )
        clearing = Event(wall_time=now, step=first_stale_step)
        for tag, last_step in self._last_steps.items():
            kind = self.kinds[tag]
            if last_step < first_stale_step or kind == HPARAMS:
                continue
            if kind == LAYOUT:  # no point of a curve, and both loaders fail once it is gone
                clearing.summary.value.append(self._layout)
                continue
            # The Rust loader ignores START. Any value at a step makes it drop the tag's points
            # from there on, and it draws nothing for this one.
            clearing.summary.value.append(Value(tag=tag, obsolete_old_style_histogram=b""))
            if kind == IMAGES:
                # The Python loader fails on an image tag with no points; this has no picture.
                clearing.summary.value.append(tensor_value(tag, IMAGES, [b"1", b"1"]))
        return [start, start, clearing] if clearing.summary.value else [start, start]


def starts_again(event: Event) -> bool:
    """Whether an event supersedes the earlier points of its folder, from its step on."""
    return bool(event.session_log.status == SessionLog.START)
