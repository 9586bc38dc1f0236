"""When to ask for summaries, and how a validation round's come together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tbhandler.cadence import Cadence
from tbhandler.errors import log
from tbhandler.lifetime import Handler
from tbhandler.message import TF_SUMMARIES, TRAIN, VALID
from tbhandler.steps import as_step
from tbhandler.summaries.gather import gather
from tbhandler.summaries.stored import as_mapping
from tbhandler.validation import Round


class Reporter(Handler):
    """A handler that `report`s due training steps and every validation round.

    The `heavy` collections have their own cadence per phase, which by default is the same.
    Nothing that goes wrong here stops the training: it is logged once.
    """

    def __init__(
        self,
        app: Any,
        initial_iter: int,
        every_n: int,
        heavy_every_n: int | None = None,
        heavy: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        self._cadence = Cadence(every_n, initial_iter)
        self._heavy_follows_epochs = heavy_every_n is None
        heavy_every_n = every_n if heavy_every_n is None else heavy_every_n
        self._heavy = dict(heavy or {}) if heavy_every_n > 0 else {}
        self._heavy_cadences = {
            phase: Cadence(heavy_every_n, initial_iter) for phase in (TRAIN, VALID)
        }
        self._marked_step: int | None = None  # heavy whatever the cadence, in both phases
        self.quiet_until = self._next_due_step()  # no unmarked training step before it matters
        self._asked: dict[str, list[str]] = {}  # by phase: a round may come in mid-accumulation
        self._round: Round | None = None
        self._problems: set[str] = set()
        super().__init__(app)

    def report(self, phase: str, step: int, values: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def on_iter_started(self, app: Any, iter_msg: Any, **_: Any) -> None:
        if (
            iter_msg.current_iter < self.quiet_until
            and iter_msg.phase == TRAIN
            and not getattr(iter_msg, "is_last", False)
            and not getattr(iter_msg, "ends_epoch", False)
        ):
            return
        try:
            self._ask(app, iter_msg)
        except Exception as error:
            self.warn_once("ask", f"cannot ask for summaries: {error!r}")

    def on_iter_finished(self, app: Any, iter_msg: Any, **_: Any) -> None:
        if self._asked and iter_msg.phase in self._asked:
            try:
                self._take(iter_msg)
            except Exception as error:
                self.warn_once("take", f"step {iter_msg.current_iter} is not logged: {error!r}")

    def on_close(self) -> None:
        self._finish_round()

    def warn_once(self, subject: str, message: str) -> None:
        if subject not in self._problems:
            self._problems.add(subject)
            log.warning("%s", message)

    def _ask(self, app: Any, message: Any) -> None:
        phase, step = message.phase, as_step(message.current_iter)
        if self._round is not None and (phase == TRAIN or step != self._round.step):
            self._finish_round()
        due = self._due_collections(message, phase, step)
        if due:
            self._asked[phase] = due
        for collection in due:
            try:
                variables = app.outputs_collector.variables(collection)
            except Exception:
                if collection == TF_SUMMARIES:
                    raise
                continue  # a sender need not have the others
            is_empty = variables is None or (type(variables) is dict and not variables)
            if collection == TF_SUMMARIES or not is_empty:
                message.ops_to_run[collection] = variables

    def _due_collections(self, message: Any, phase: str, step: int) -> list[str]:
        if phase == TRAIN:
            is_last = getattr(message, "is_last", False)
            ends_epoch = getattr(message, "ends_epoch", False)
            if is_last or (ends_epoch and self._heavy_follows_epochs):
                self._marked_step = step
            due = [TF_SUMMARIES] if is_last or ends_epoch or step >= self._cadence.next_step else []
        elif phase == VALID:
            due = [TF_SUMMARIES]
            if self._round is not None:
                return due
        else:
            return []
        heavy = self._heavy_cadences[phase]
        if step >= heavy.next_step or step == self._marked_step != heavy.written_step:
            due += self._heavy.get(phase, ())
        return due

    def _take(self, message: Any) -> None:
        phase, step = message.phase, as_step(message.current_iter)
        asked = self._asked.pop(phase)
        outputs = message.current_iter_output or {}
        values: Mapping[str, Any] = {}
        heavy: dict[str, Any] = {}
        for collection in asked:
            if collection == TF_SUMMARIES:
                values = as_mapping(outputs.get(collection))
            else:
                self._heavy_cadences[phase].mark_written(step)
                if collection in outputs:
                    heavy.update(as_mapping(outputs[collection]))
        if phase == TRAIN:
            if asked[0] == TF_SUMMARIES:
                self._cadence.mark_written(step)
            self.quiet_until = self._next_due_step()
            self.report(phase, step, {**heavy, **values} if heavy else values)
            return
        if self._round is None:
            self._round, self.quiet_until = Round(step), -1
        first_only = {tag: value for tag, value in heavy.items() if tag not in values}
        first_only |= self._round.add(gather(values), getattr(message, "batch_size", None))
        if first_only:
            self.report(phase, step, first_only)
        if getattr(message, "is_last", False):
            self._finish_round()

    def _finish_round(self) -> None:
        finished, self._round = self._round, None
        self.quiet_until = self._next_due_step()
        if finished is not None:
            self.report(VALID, finished.step, finished.means())

    def _next_due_step(self) -> float:
        heavy = self._heavy_cadences[TRAIN].next_step if self._heavy else self._cadence.next_step
        return min(self._cadence.next_step, heavy)
