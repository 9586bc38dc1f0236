"""From a sender's messages to points, each phase by its own rule."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from tbhandler.common.errors import MessageError
from tbhandler.handler.asking import ask_for
from tbhandler.handler.options import LoggerOptions
from tbhandler.handler.points import Destination
from tbhandler.handler.rounds import Rounds
from tbhandler.handler.sorting import Sorter
from tbhandler.handler.training import Training
from tbhandler.handler.window import Window
from tbhandler.protocol.message import INFER, IterationMessage
from tbhandler.protocol.sender import Sender
from tbhandler.runs.phases import PHASES, TEST, TRAIN, VALID


class Reporter:
    """Asks for what is due, and passes the points on. A bad message raises MessageError."""

    def __init__(
        self,
        options: LoggerOptions,
        initial_iter: int,
        destination: Destination,
        *,
        measures_speed: bool = False,
        earlier_tags: Container[str] = (),
    ) -> None:
        self._window = window = Window(initial_iter, measures_speed=measures_speed)
        self._sorter = Sorter(window.tags, earlier_tags, has_heavy=options.schedule.has_heavy)
        self._training = Training(options, initial_iter, window, self._sorter, destination)
        self._rounds = {
            phase: Rounds(phase, options.schedule, initial_iter, destination)
            for phase in (VALID, TEST)
        }
        self._is_scoring = False

    def due_collections(self, message: IterationMessage) -> list[str]:
        if message.phase == TRAIN:
            return self._training.due_collections(message)
        if message.phase == INFER:
            return []
        step = message.current_iter
        return self._rounds_of(message).due_collections(step, step == self._training.marked_step)

    def ask(self, sender: Sender, message: IterationMessage) -> None:
        if self._is_scoring and message.phase == TRAIN:
            self._finish_rounds()  # now, since the step may take long
        if due := self.due_collections(message):
            ask_for(due, sender, message)

    def take(self, message: IterationMessage) -> None:
        if message.phase == TRAIN:
            if self._is_scoring:
                self._finish_rounds()
            self._training.take(message)
        elif message.phase != INFER:
            self._is_scoring = True
            follows_marked_step = message.current_iter == self._training.marked_step
            self._rounds_of(message).take(message, follows_marked_step)

    def training_tags(self, values: dict[str, Any], *, is_epoch: bool) -> dict[str, Any]:
        """For values that bypass the window. An epoch's results still keep apart from steps'."""
        if is_epoch:
            return self._sorter.named_apart(values)
        self._window.tags.update(values)
        return values

    def finish(self) -> None:
        """Pass on all that waits."""
        try:
            self._training.finish()
        finally:
            self._finish_rounds()

    def _finish_rounds(self) -> None:
        self._is_scoring = False
        for rounds in self._rounds.values():
            rounds.finish()

    def _rounds_of(self, message: IterationMessage) -> Rounds:
        if message.phase not in (VALID, TEST):
            raise MessageError(
                f"the phase {message.phase!r} is unknown, so its values are left out; "
                f"the known ones are {', '.join(PHASES)} and {INFER}"
            )
        return self._rounds[message.phase]
