"""One training of a loop or a framework that is not ours. It is given values, and sends them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from tbhandler.common.warnings import Warnings
from tbhandler.handler.recorder import Recorder
from tbhandler.integrations.setup import Setup
from tbhandler.protocol.collector import OutputsCollector, evaluate
from tbhandler.protocol.message import (
    HEAVY_SUMMARIES,
    TF_SUMMARIES,
    WEIGHT_SUMMARIES,
    IterationMessage,
    Values,
)
from tbhandler.protocol.signals import (
    GRAPH_CREATED,
    ITER_FINISHED,
    ITER_STARTED,
    SESS_FINISHED,
    SESS_STARTED,
)
from tbhandler.runs.phases import TRAIN
from tbhandler.runs.run import Run
from tbhandler.summaries.gather import gather
from tbhandler.summaries.weights import model_summaries


class Session:
    """Hands each call's values to the handler's core, and sends the signals for any listener.

    With no `run`, logging is off. `model` is what the `summaries=` functions get, and whose
    weights are summarised. A session that is never closed still writes all that it was given.
    """

    def __init__(
        self,
        setup: Setup,
        run: Run | None,
        *,
        graph: Any = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.run = run
        self.closed = False
        self.warnings = Warnings()
        self.outputs_collector = OutputsCollector()
        for tag, function in setup.summaries.items():
            self.outputs_collector.add(tag, function, HEAVY_SUMMARIES)
        self.outputs_collector.add("weights", model_summaries, WEIGHT_SUMMARIES)
        self._summaries = setup.summaries
        self._summarised_step: int | None = None
        self._recorder: Recorder | None = None
        if run is not None:
            self._recorder = Recorder(run, setup.options, self.warnings, measures_speed=True)
            self._close_recorder = weakref.finalize(self, self._recorder.close)
            self._recorder.begin(graph, settings or None)
        GRAPH_CREATED.send(self, iter_msg=None)
        SESS_STARTED.send(self, iter_msg=None)

    def step(
        self,
        step: int,
        values: Values,
        *,
        epoch: int | None = None,
        is_last: bool = False,
        model: Any = None,
        gradients: Any = None,
    ) -> None:
        message = IterationMessage(step, epoch=epoch, is_last=is_last, step_values=values)
        self._send(message, model, gradients)

    def epoch(
        self,
        step: int,
        results: Values,
        *,
        epoch: int | None = None,
        model: Any = None,
        gradients: Any = None,
    ) -> None:
        message = IterationMessage(step, epoch=epoch, ends_epoch=True, epoch_values=results)
        self._send(message, model, gradients)

    def results(self, phase: str, step: int, values: Values, *, epoch: int | None = None) -> None:
        """A whole validation's or test's."""
        message = IterationMessage(step, phase, epoch=epoch, is_last=True, step_values=values)
        self._send(message, None, None)

    def due(self, step: int, *, is_last: bool = False) -> list[str]:
        """The collections that a coming step is due for, so that a bridge can prepare them."""
        if self._recorder is None:
            return []
        return self._recorder.due_collections(IterationMessage(step, is_last=is_last))

    def summarise_last(self, step: int, model: Any) -> None:
        """For a last step that was not known to be: its heavy summaries, if any are wanted."""
        due = self.due(step, is_last=True)
        is_wanted = WEIGHT_SUMMARIES in due or (HEAVY_SUMMARIES in due and self._summaries)
        if is_wanted and self._summarised_step != step:
            self.step(step, {}, is_last=True, model=model, gradients={})

    def write_graph(self, graph: Any) -> None:
        if self._recorder is not None:
            self._recorder.write_graph(graph)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            if self._recorder is not None:
                self._close_recorder()
            SESS_FINISHED.send(self, iter_msg=None)

    def _send(self, message: IterationMessage, model: Any, gradients: Any) -> None:
        recorder = self._recorder
        ITER_STARTED.send(self, iter_msg=message)
        has_heavy = model is not None or gradients is not None or self._summaries
        if recorder is not None and has_heavy:
            recorder.ask(self, message)
        if message.ops_to_run:
            message.current_iter_output = self._answer(message, model, gradients)
        if recorder is not None:
            recorder.take(message)
        ITER_FINISHED.send(self, iter_msg=message)

    def _answer(self, message: IterationMessage, model: Any, gradients: Any) -> dict[str, Any]:
        asked, step = message.ops_to_run, message.current_iter
        outputs: dict[str, Any] = {}
        if TF_SUMMARIES in asked:  # by a listener
            values = message.epoch_values if message.step_values is None else message.step_values
            outputs[TF_SUMMARIES] = evaluate(gather, values)
        if message.phase != TRAIN:
            return outputs
        if HEAVY_SUMMARIES in asked and step != self._summarised_step:
            functions = self._summaries.items()
            outputs[HEAVY_SUMMARIES] = {tag: evaluate(each, model) for tag, each in functions}
        if WEIGHT_SUMMARIES in asked:
            summaries = evaluate(model_summaries, model, gradients)
            is_error = isinstance(summaries, Exception)
            outputs[WEIGHT_SUMMARIES] = {"weights": summaries} if is_error else summaries
        if HEAVY_SUMMARIES in asked or WEIGHT_SUMMARIES in asked:
            self._summarised_step = step
        return outputs
