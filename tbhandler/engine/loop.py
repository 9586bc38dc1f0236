"""The training loop. It hands each step's numbers over, and runs what each message asks for."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tbhandler.config.options import Options
from tbhandler.engine.application import Application
from tbhandler.engine.automatic import Outputs, add_automatic_summaries
from tbhandler.engine.cluster import Cluster
from tbhandler.handler.console import console_interval
from tbhandler.handler.schedule import Schedule
from tbhandler.protocol.message import TF_SUMMARIES, IterationMessage
from tbhandler.protocol.signals import (
    GRAPH_CREATED,
    ITER_FINISHED,
    ITER_STARTED,
    SESS_FINISHED,
    SESS_STARTED,
)
from tbhandler.runs.phases import VALID
from tbhandler.summaries.gather import gather

if TYPE_CHECKING:
    from tbhandler.engine.steps import Result, Steps

ASKED_TO_STOP = 1  # by a handler; any other reason is the exit status for a signal


class Loop:
    def __init__(self, app: Application, steps: Steps, cluster: Cluster, options: Options) -> None:
        self._app = app
        self._steps = steps
        self._cluster = cluster
        self._options = options
        self._stop_reason = 0
        self._plain_names = add_automatic_summaries(app, steps.scalar_names)
        every_n = console_interval(options.tensorboard_every_n)
        self._schedule = Schedule(every_n, options.tensorboard_heavy_every_n)

    def run(self, initial_iter: int) -> int:
        """Returns why it stopped before `max_iter`, or 0."""
        app = self._app
        app.completed_iter = initial_iter
        with self._stopping_on_signals():
            try:
                GRAPH_CREATED.send(app, iter_msg=None)
                SESS_STARTED.send(app, iter_msg=None)
                return self._train(initial_iter)
            finally:
                SESS_FINISHED.send(app, iter_msg=None)

    def _train(self, initial_iter: int) -> int:
        app, options = self._app, self._options
        for step in range(initial_iter + 1, options.max_iter + 1):
            is_last = step == options.max_iter
            message = IterationMessage(step, batch_size=options.batch_size, is_last=is_last)
            ITER_STARTED.send(app, iter_msg=message)
            self._heed(message)
            if reason := self._cluster.agrees_to_stop(step - 1, self._stop_reason):
                return reason
            app.completed_iter = None
            result = self._steps.train()
            message.step_values = {
                name: result.scalars[name] for name in self._plain_names if name in result.scalars
            }
            self._finish(message, result)
            if self._steps.validates and (is_last or step % options.validation_every_n == 0):
                self._validate(step)
            app.completed_iter = step
        return 0

    def _validate(self, step: int) -> None:
        for batch, is_last in self._steps.validation_batches(self._options.validation_max_iter):
            message = IterationMessage(step, VALID, is_last=is_last)
            ITER_STARTED.send(self._app, iter_msg=message)
            self._finish(message, self._steps.validate(batch))

    def _finish(self, message: IterationMessage, result: Result) -> None:
        all_join = self._cluster.has_workers and self._is_due_on_every_worker(message)
        message.current_iter_output = {}
        if message.ops_to_run or all_join:
            result = self._steps.combine(result, across_workers=all_join)
            outputs = Outputs(result.scalars | result.batches)
            outputs.gradients = dict(
                zip(map(id, self._steps.trained), result.gradients, strict=False)
            )
            computed = self._app.outputs_collector.compute(message, outputs)
            if TF_SUMMARIES in computed:  # one transfer, however many handlers read them
                computed[TF_SUMMARIES] = gather(computed[TF_SUMMARIES])
            if message.phase == VALID:
                message.batch_size = int(result.size)
            message.current_iter_output = computed
        ITER_FINISHED.send(self._app, iter_msg=message)
        self._heed(message)

    def _heed(self, message: IterationMessage) -> None:
        if message.should_stop:
            self._stop_reason = self._stop_reason or ASKED_TO_STOP

    def _is_due_on_every_worker(self, message: IterationMessage) -> bool:
        """Settings alone decide this, so no handler can make workers run different collectives."""
        step = message.current_iter
        return message.phase == VALID or any(self._schedule.due(step - 1, step, message.is_last))

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM let the step end. A second Ctrl-C does not wait."""

        def note(number: int, _: Any) -> None:
            if number == signal.SIGINT:
                signal.signal(number, signal.default_int_handler)
            self._stop_reason = 128 + number

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        earlier = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler or signal.SIG_DFL)
