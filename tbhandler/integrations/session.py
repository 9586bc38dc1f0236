"""One training of a loop or a framework that is not ours. It is given values, and sends them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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
from tbhandler.runs.phases import TEST, TRAIN, VALID
from tbhandler.runs.run import Run
from tbhandler.summaries.gather import flatten, gather
from tbhandler.tensors.undisturbed import undisturbed

Weights = Callable[[], Values]  # their summaries, made only if they are wanted


class Subject(NamedTuple):
    """What heavy summaries are made of. The `summaries=` functions get the `model`."""

    model: Any
    weights: Weights


class Session:
    """Hands each call's values to the handler's core, and sends the signals for any listener.

    With no `run`, logging is off. A session that is never closed still writes all it was given.
    """

    def __init__(self, setup: Setup, run: Run | None, warnings: Warnings) -> None:
        self.run = run
        self.outputs_collector = OutputsCollector()
        for tag, function in setup.summaries.items():
            self.outputs_collector.add(tag, function, HEAVY_SUMMARIES)
        self.outputs_collector.add("weights", Subject.weights, WEIGHT_SUMMARIES)
        self._setup = setup
        self._summarised_step: int | None = None
        self._recorder: Recorder | None = None
        if run is not None:
            self._recorder = Recorder(run, setup.options, warnings, measures_speed=True)
            self._close_recorder = weakref.finalize(self, self._recorder.close)
        GRAPH_CREATED.send(self, iter_msg=None)
        SESS_STARTED.send(self, iter_msg=None)

    def step(
        self,
        step: int,
        values: Values,
        subject: Subject | None = None,
        *,
        epoch: int | None = None,
        is_last: bool = False,
        ends_epoch: bool = False,
    ) -> None:
        """A step's values, which N thins."""
        message = IterationMessage(step, TRAIN, None, epoch, is_last, ends_epoch)
        message.step_values = values
        self._send(message, subject)

    def epoch(self, step: int, results: Values, subject: Subject | None = None) -> None:
        self._send(IterationMessage(step, ends_epoch=True, epoch_values=results), subject)

    def results(self, phase: str, step: int, values: Values) -> None:
        """A whole validation's or test's."""
        self._send(IterationMessage(step, phase, is_last=True, step_values=values), None)

    def write(self, folder: str, step: int, values: dict[str, Any], *, is_epoch: bool) -> None:
        """What a framework has logged. All of it is written, under another tag if need be."""
        if self._recorder is not None:
            self._recorder.write(folder, step, values, is_epoch=is_epoch)
        if folder in (VALID, TEST):
            message = IterationMessage(step, folder, is_last=True, step_values=values)
            self._send(message, None, is_written=True)

    def summarise(self, step: int, subject: Subject) -> None:
        """Write the heavy summaries, for a bridge that knows them to be due."""
        if self._recorder is not None:
            values = flatten(self._functions_of(subject.model))
            if self._setup.options.tensorboard_log_weights:
                values |= _weight_summaries(subject)
            self._recorder.write(TRAIN, step, values, is_epoch=False)

    def write_graph(self, graph: Any) -> None:
        if self._recorder is not None:
            self._recorder.write_graph(graph)

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        if self._recorder is not None and settings:
            self._recorder.write_settings(settings)

    def launch_tensorboard(self) -> None:
        if self._recorder is not None:
            self._recorder.launch_tensorboard()

    def close(self) -> None:
        if self._recorder is not None:
            self._close_recorder()
        SESS_FINISHED.send(self, iter_msg=None)

    def abandon(self) -> None:
        """In a forked child, where others may still write to the run."""
        if self._recorder is not None:
            self._close_recorder.detach()

    def _send(
        self, message: IterationMessage, subject: Subject | None, is_written: bool = False
    ) -> None:
        recorder = None if is_written else self._recorder
        ITER_STARTED.send(self, iter_msg=message)
        if recorder is not None and subject is not None:
            recorder.ask(self, message)
        if message.ops_to_run:
            message.current_iter_output = self._answer(message, subject)
        if recorder is not None:
            recorder.take(message)
        ITER_FINISHED.send(self, iter_msg=message)

    def _answer(self, message: IterationMessage, subject: Subject | None) -> dict[str, Any]:
        asked, outputs = message.ops_to_run, {}
        if TF_SUMMARIES in asked:  # by a listener
            values = message.epoch_values if message.step_values is None else message.step_values
            outputs[TF_SUMMARIES] = evaluate(gather, values)
        if subject is None:
            return outputs
        if HEAVY_SUMMARIES in asked and message.current_iter != self._summarised_step:
            outputs[HEAVY_SUMMARIES] = results = self._functions_of(subject.model)
            has_failed = any(isinstance(result, Exception) for result in results.values())
            if subject.model is not None or not has_failed:  # else a later call may bring a model
                self._summarised_step = message.current_iter
        if WEIGHT_SUMMARIES in asked:
            outputs[WEIGHT_SUMMARIES] = _weight_summaries(subject)
        return outputs

    def _functions_of(self, model: Any) -> dict[str, Any]:
        if not self._setup.summaries:
            return {}
        with undisturbed(model):
            return {tag: evaluate(each, model) for tag, each in self._setup.summaries.items()}


def _weight_summaries(subject: Subject) -> Values:
    try:
        return subject.weights()
    except Exception as error:
        return {"weights": error}
