"""Validation or test: the batches that share one training step make one point."""

from __future__ import annotations

import time

from tbhandler.handler.asking import answer_to
from tbhandler.handler.means import Means
from tbhandler.handler.points import Destination, Point
from tbhandler.handler.schedule import Schedule
from tbhandler.protocol.message import (
    HEAVY_SUMMARIES,
    TF_SUMMARIES,
    IterationMessage,
    checked_values,
)
from tbhandler.runs.phases import TEST
from tbhandler.summaries.gather import flatten, gather


class Rounds:
    """One phase's rounds. Each gives its scalars' means, and other values from its first batch."""

    def __init__(
        self, phase: str, schedule: Schedule, initial_iter: int, destination: Destination
    ) -> None:
        self._phase = phase
        self._schedule = schedule
        self._destination = destination
        self._step = initial_iter  # of the open round, or else of the one before
        self._open: Means | None = None

    def due_collections(self, step: int, follows_marked_step: bool) -> list[str]:
        is_first_batch = self._open is None or step != self._step
        if follows_marked_step or self._phase == TEST:  # tests are too rare to thin
            is_heavy = self._schedule.has_heavy
        else:
            _, is_heavy = self._schedule.due(self._step, step)
        if is_first_batch and is_heavy:
            return [HEAVY_SUMMARIES, TF_SUMMARIES]
        return [TF_SUMMARIES]

    def take(self, message: IterationMessage, follows_marked_step: bool) -> None:
        step = message.current_iter
        values = answer_to(self.due_collections(step, follows_marked_step), message)
        for handed_over in (message.step_values, message.epoch_values):
            if handed_over is not None:
                values |= flatten(checked_values(handed_over))
        if step != self._step:
            self.finish()
            self._step = step
        if self._open is None:
            self._open = Means()
        if others := self._open.add(gather(values), message.batch_size):
            self._destination.put(self._phase, Point(step, others, time.time()))
        if message.is_last:
            self.finish()

    def finish(self) -> None:
        means, self._open = self._open, None
        if means is not None:
            point = Point(self._step, means.result(), time.time())
            self._destination.put(self._phase, point)
