"""The training phase: from each step's message to its points."""

from __future__ import annotations

import time

from tbhandler.common.errors import MessageError
from tbhandler.handler.asking import answer_to
from tbhandler.handler.options import LoggerOptions
from tbhandler.handler.points import Destination, Point
from tbhandler.handler.schedule import NOT_DUE, Due
from tbhandler.handler.sorting import Sorter
from tbhandler.handler.window import Window
from tbhandler.protocol.message import (
    HEAVY_SUMMARIES,
    TF_SUMMARIES,
    WEIGHT_SUMMARIES,
    IterationMessage,
    Values,
)
from tbhandler.runs.phases import TRAIN
from tbhandler.summaries.gather import are_plain


class Training:
    """Scalars that are handed over wait in the window. All else goes straight on."""

    def __init__(
        self,
        options: LoggerOptions,
        initial_iter: int,
        window: Window,
        sorter: Sorter,
        destination: Destination,
    ) -> None:
        self.marked_step: int | None = None  # heavy whatever the interval, so its round is too
        self._schedule = options.schedule
        self._heavy_collections = [HEAVY_SUMMARIES]
        if options.tensorboard_log_weights:
            self._heavy_collections.append(WEIGHT_SUMMARIES)
        self._window = window
        self._sorter = sorter
        self._destination = destination
        # A loop that counts from zero gives `initial_iter` as its first step.
        self._step, self._step_before = initial_iter, initial_iter - 1
        self._initial_iter = self._lowest_step = initial_iter
        self._heavy_step: int | None = None  # the latest that brought heavy collections

    def due_collections(self, message: IterationMessage) -> list[str]:
        is_due, is_heavy_due = self._due(message)
        heavy = self._heavy_collections if is_heavy_due else []
        return [*heavy, TF_SUMMARIES] if is_due else heavy

    def take(self, message: IterationMessage) -> None:
        step, values, results = message.current_iter, message.step_values, message.epoch_values
        due = self._due(message)
        points = []
        if values is not None:
            self._move_to(step)
            points = self._keep(values, due)
        elif results is None:
            self._move_to(step)
            if due == NOT_DUE:
                return
            if self._window.tags:  # of a sender that hands over only now and then
                points = self._window.close()
        if due != NOT_DUE and (values is None or message.current_iter_output is not None):
            self._add_answer(message, due, points)
        is_marked = message.is_last or message.ends_epoch
        for point in points:
            # A mark may come on a step that has already been asked for the same things.
            self._destination.put(TRAIN, point, is_marked)
        if is_marked:
            self._note_mark(message)
        if results is not None:
            named = self._sorter.named_apart(results)
            self._destination.put(TRAIN, Point(step, named, time.time()))

    def finish(self) -> None:
        for point in self._window.close():
            self._destination.put(TRAIN, point)

    def _due(self, message: IterationMessage) -> Due:
        """The same when a message is asked as when it is taken, and for all calls at a step."""
        step, is_last, ends_epoch = message.current_iter, message.is_last, message.ends_epoch
        if message.step_values is None and message.epoch_values is not None:
            return False, self._is_heavy_due_at_epoch(step)
        if step > self._step:
            return self._schedule.due(self._step, step, is_last, ends_epoch)
        if step < self._lowest_step:
            return NOT_DUE
        # A sender that must be asked is asked once, however long its step stalls.
        before = step if message.step_values is None else self._step_before
        return self._schedule.due(before, step, is_last, ends_epoch)

    def _is_heavy_due_at_epoch(self, step: int) -> bool:
        """Its step may count epochs, so it goes by the last heavy summaries, not by our steps."""
        before = self._heavy_step
        if before is None:
            before = min(self._initial_iter, step - 1)
        _, is_heavy_due = self._schedule.due(before, step, ends_epoch=True)
        return is_heavy_due

    def _note_mark(self, message: IterationMessage) -> None:
        step = message.current_iter
        _, makes_heavy_due = self._schedule.due(step, step, message.is_last, message.ends_epoch)
        if makes_heavy_due:
            self.marked_step = step

    def _move_to(self, step: int) -> None:
        if step > self._step:
            self._step_before, self._step, self._lowest_step = self._step, step, step
        elif step < self._lowest_step:
            if self._step > self._initial_iter:
                self._lowest_step = self._step + 1  # a count that starts again will pass here again
            raise MessageError(
                f"step {step} came after step {self._step}; steps that go back are left out, so "
                "count on through all epochs, and from initial_iter after a resume",
                subject="step goes back",
            )

    def _keep(self, values: Values, due: Due) -> list[Point]:
        is_due, is_heavy_due = due
        if type(values) is dict and are_plain(map(type, values.values())):
            return self._window.add(self._step, values.copy(), is_due)
        scalars, at_once = self._sorter.sort(
            values, self._step_before, self._step, is_due=is_due, is_heavy_due=is_heavy_due
        )
        if at_once:
            self._destination.put(TRAIN, Point(self._step, at_once, time.time()))
        return self._window.add(self._step, scalars, is_due, on_device=True)

    def _add_answer(self, message: IterationMessage, due: Due, points: list[Point]) -> None:
        """What was asked for joins the step's point, so that they make one event."""
        step, (is_due, is_heavy_due) = message.current_iter, due
        answer = answer_to(self._heavy_collections, message) if is_heavy_due else {}
        if answer:
            self._heavy_step = step
        if is_due:
            answer |= answer_to([TF_SUMMARIES], message)
        if message.step_values is not None:  # what was handed over has gone its own way
            answer = {
                tag: value for tag, value in answer.items() if not self._sorter.steps_give(tag)
            }
        if points and points[-1].step == step:
            points[-1].values.update(answer)
        elif answer:
            points.append(Point(step, answer, time.time()))
