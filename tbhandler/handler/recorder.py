"""One training, from its messages into its run."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from tbhandler.common.errors import MessageError, SummaryError
from tbhandler.common.forks import after_fork
from tbhandler.common.warnings import Warnings
from tbhandler.handler.curves import Curves
from tbhandler.handler.options import LoggerOptions
from tbhandler.handler.points import Point
from tbhandler.handler.reporter import Reporter
from tbhandler.protocol.message import Message, complete
from tbhandler.protocol.sender import Sender
from tbhandler.runs.claims import LOGS
from tbhandler.runs.phases import PHASES, TRAIN
from tbhandler.runs.run import OutputsByPhase, Run
from tbhandler.viewing.launch import launch_tensorboard


def open_run(
    options: LoggerOptions,
    initial_iter: int,
    continues: str | None,
    is_chief: bool | None,
    outputs: OutputsByPhase,
    kind: type[Run] = Run,
) -> Run:
    return kind(
        options.model_dir,
        initial_iter,
        name=options.tensorboard_run,
        continues=continues,
        is_chief=is_chief,
        save_images=options.tensorboard_save_images,
        outputs=outputs,
    )


class Recorder:
    """The handler's core. Nothing that goes wrong in here raises: it gets one warning.

    Threads may share one. It closes its run, and closes when its run does.
    """

    def __init__(
        self, run: Run, options: LoggerOptions, warnings: Warnings, *, measures_speed: bool = False
    ) -> None:
        self.run = run
        self._options = options
        self._warnings = warnings
        self._measures_speed = measures_speed
        self._curves = Curves(run, warnings)
        self._late_graph: Any = None
        self._start_in_this_process()
        run.call_before_close(self._finish)

    def write_graph(self, graph: Any) -> None:
        if graph is not None and self._options.tensorboard_log_graph:
            try:
                self.run.write_graph(graph)
            except SummaryError:  # a tf.function or a Keras model may need its first batch
                self._late_graph = graph

    def write_settings(self, settings: Any) -> None:
        if settings is not None:
            self._try(self.run.write_config, settings)

    def launch_tensorboard(self) -> None:
        if self._options.tensorboard_launch and self.run.is_chief:
            self._try(launch_tensorboard, f"{self._options.model_dir.rstrip('/')}/{LOGS}")

    def ask(self, sender: Sender, message: Message | None) -> None:
        with self._lock:
            try:
                self._reporter.ask(sender, complete(message))
            except Exception as error:
                self._warn_about(error)

    def take(self, message: Message | None) -> None:
        with self._lock:
            try:
                if self.run.closed:
                    raise MessageError(f"run {self.run.name} is closed, so no more is logged to it")
                self._reporter.take(complete(message))
            except Exception as error:
                self._warn_about(error)
            if self._late_graph is not None:
                self._write_late_graph()

    def write(self, folder: str, step: int, values: dict[str, Any], *, is_epoch: bool) -> None:
        """Write at once, and all of it, what a framework has already thinned."""
        with self._lock:
            self._try(self._write, folder, Point(step, values, time.time()), is_epoch)

    def close(self) -> None:
        try:
            self._finish()
        finally:
            self.run.close()

    def _start_in_this_process(self) -> None:
        """What waits in a parent's window is not for its forked child to write."""
        self._lock = threading.RLock()  # re-entrant, since a signal handler may log
        self._reporter = Reporter(
            self._options,
            self.run.initial_iter,
            self._curves,
            measures_speed=self._measures_speed,
            earlier_tags=self.run.earlier_steps(TRAIN) if self.run.initial_iter else (),
        )
        after_fork(self, Recorder._start_in_this_process)

    def _write(self, folder: str, point: Point, is_epoch: bool) -> None:
        if folder not in PHASES:
            return self._curves.put_on_other_axis(folder, point)
        if folder == TRAIN:
            point.values = self._reporter.training_tags(point.values, is_epoch=is_epoch)
        point.values = self._curves.numbered(folder, point.step, point.values)
        self._curves.put(folder, point)

    def _write_late_graph(self) -> None:
        graph, self._late_graph = self._late_graph, None
        self._try(self.run.write_graph, graph)

    def _finish(self) -> None:
        with self._lock:
            self._try(self._reporter.finish)

    def _try(self, action: Callable[..., object], *args: Any) -> None:
        try:
            action(*args)
        except Exception as error:
            self._warn_about(error)

    def _warn_about(self, error: Exception) -> None:
        if isinstance(error, SummaryError):
            self._curves.warn_about(error)
        else:
            self._warnings.about(error)
