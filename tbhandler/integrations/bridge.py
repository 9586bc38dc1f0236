"""The sender that every bridge drives."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from tbhandler.collector import OutputsCollector
from tbhandler.config.ini import read_ini
from tbhandler.config.options import handler_options
from tbhandler.errors import ConfigError
from tbhandler.handler import TensorBoardLogger, check_option_names
from tbhandler.message import (
    HEAVY_SUMMARIES,
    TF_SUMMARIES,
    TRAIN,
    VALID,
    WEIGHT_SUMMARIES,
    IterationMessage,
)
from tbhandler.paths import PathLike
from tbhandler.runs import Run
from tbhandler.signals import (
    GRAPH_CREATED,
    ITER_FINISHED,
    ITER_STARTED,
    SESS_FINISHED,
    SESS_STARTED,
)
from tbhandler.storage import locate
from tbhandler.summaries.gather import gather
from tbhandler.summaries.settings import Settings

Values = Callable[[], Mapping[str, Any]]
_PHASE = "train|training|val|valid|validation|eval"
_PHASE_AFFIX = re.compile(rf"^(?:{_PHASE})[_/](?=.)|(?<=.)[_/](?:{_PHASE})$")


class Bridge:
    """Sends the five signals for a framework, and owns the handler that hears them.

    `options` are the handler's, and override those of the `ini` file. `settings` add to the
    framework's. `summaries` maps a tag to a function of `subject`, called on the heavy cadence.
    `scalars` and `weights` give the latest step's values, and are called only when due.
    """

    def __init__(
        self,
        model_dir: PathLike | None = None,
        *,
        ini: PathLike | None = None,
        settings: Any = None,
        summaries: Mapping[str, Callable[[Any], Any]] | None = None,
        **options: Any,
    ) -> None:
        check_option_names(options)
        self.options = ({} if ini is None else handler_options(read_ini(ini))) | options
        if not (model_dir := model_dir or self.options.get("model_dir")):
            raise ConfigError("give a model_dir, or an ini file that sets one in [SYSTEM]")
        self.options["model_dir"] = locate(model_dir)
        self.outputs_collector = OutputsCollector()
        for tag, source in (summaries or {}).items():
            self.outputs_collector.add(tag, source, HEAVY_SUMMARIES, phase=TRAIN)
        self.outputs_collector.add("", {}, WEIGHT_SUMMARIES)  # a place for `weights`
        self.step = 0
        self.epoch: int | None = None
        self.reference: str | None = None
        self.message: IterationMessage | None = None
        self.run_settings: dict[str, Any] | None = None
        self._own_settings = {} if settings is None else Settings(settings).flat()
        self._logger: TensorBoardLogger | None = None
        self._early_round: Mapping[str, Any] | None = None
        self._validated_step: int | None = None
        self._has_trained = False
        self._forget_framework()
        with TensorBoardLogger(app=self, **self.options) as trial:  # wrong settings raise now
            self.is_on = not trial.closed
        self.logs_graph = self.is_on and self.options.get("tensorboard_log_graph", True)
        self.logs_weights = self.is_on and self.options.get("tensorboard_log_weights", False)

    @property
    def is_training(self) -> bool:
        return self._logger is not None

    @property
    def run(self) -> Run | None:
        return self._logger.run if self._logger and not self._logger.closed else None

    def start(
        self,
        step: int,
        reference: str | None = None,
        settings: Mapping[str, Any] | None = None,
        is_chief: bool | None = None,
    ) -> None:
        """Begin after `step`, in the run that `reference` came from if that is known."""
        self._close()
        self.step, self.message, self._validated_step = step, None, None
        self._last_point = (step, time.perf_counter())
        self._first_step, self._has_trained = step, True
        self._start_options: dict[str, Any] = {"is_chief": is_chief} | self.options
        self.reference = reference if step else None
        self.run_settings = {**(settings or {}), **self._own_settings} or None
        self._open()
        early_round, self._early_round = self._early_round, None
        if early_round and not step:
            self.validate(early_round)

    def begin(self, step: int, *, is_last: bool = False, ends_epoch: bool = False) -> bool:
        """Announce a training step. Returns whether anything is due."""
        self.message = message = IterationMessage(
            step, epoch=self.epoch, is_last=is_last, ends_epoch=ends_epoch
        )
        # Dispatch is most of what a quiet step costs, so skip it if only our handler would hear.
        self._is_announced = (
            is_last
            or ends_epoch
            or (self._logger is not None and step >= self._logger.quiet_until)
            or len(ITER_STARTED.receivers) + len(ITER_FINISHED.receivers) != 2
            or not self.is_on
        )
        if self._is_announced:
            ITER_STARTED.send(self, iter_msg=message)
        return bool(message.ops_to_run)

    def wants(self, collection: str) -> bool:
        return self.message is not None and collection in self.message.ops_to_run

    def finish(self, values: Mapping[str, Any] | None = None) -> None:
        """End the announced step, with `values` in place of the step's own if they are given."""
        message, self.message = self.message, None
        if message is None:
            return
        self.step = message.current_iter
        if message.ops_to_run:
            outputs = self.outputs_collector.compute(message, self.subject)
            if TF_SUMMARIES in outputs:
                outputs[TF_SUMMARIES] = gather(self._step_values() if values is None else values)
            if WEIGHT_SUMMARIES in outputs:
                outputs[WEIGHT_SUMMARIES] = _computed(self.weights, "weights")
            message.current_iter_output = outputs
        if self._is_announced:
            ITER_FINISHED.send(self, iter_msg=message)

    def validate(self, values: Mapping[str, Any]) -> None:
        """Send a round's final values, at the current step, also before or after training."""
        if not self._has_trained:
            self._early_round = values
        elif self.is_training:
            message = IterationMessage(self.step, VALID, epoch=self.epoch, is_last=True)
            ITER_STARTED.send(self, iter_msg=message)
            message.current_iter_output = {TF_SUMMARIES: values}
            ITER_FINISHED.send(self, iter_msg=message)
            self._validated_step = self.step
        elif self.step and self._validated_step != self.step:
            self.run_settings = None
            self._open()
            self.validate(values)
            self._close()

    def write_graph(self, graph: Any) -> None:
        if self._logger is not None:
            self._logger.write_graph(graph)

    def stop(self, *, completed: bool) -> None:
        """A completed training's last step is written, whether or not it was known to be last."""
        try:
            if completed and self.is_training and self.step != self._first_step:
                self.begin(self.step, is_last=True)
                self.finish()
        finally:
            self._close()
            self._forget_framework()

    def _step_values(self) -> Mapping[str, Any]:
        (last_step, then), now = self._last_point, time.perf_counter()
        if self.step == last_step:
            return {}
        self._last_point = (self.step, now)
        speed = {"steps_per_second": (self.step - last_step) / (now - then)}
        values = _computed(self.scalars, "metrics")
        return speed | values if values else {}

    def _open(self) -> None:
        where: dict[str, Any] = {"initial_iter": self.step, "run_name": self.reference}
        self._logger = TensorBoardLogger(app=self, **(self._start_options | where))
        GRAPH_CREATED.send(self, iter_msg=None)
        self.reference = self.run.reference if self.run else None
        SESS_STARTED.send(self, iter_msg=None)

    def _close(self) -> None:
        if self._logger is not None:
            self._logger = None
            SESS_FINISHED.send(self, iter_msg=None)

    def _forget_framework(self) -> None:
        self.subject: Any = None
        self.scalars: Values = dict
        self.weights: Values = dict


def _computed(source: Values, tag_for_errors: str) -> dict[str, Any]:
    try:
        return {**source()}
    except Exception as error:
        return {tag_for_errors: error}


def without_phase(values: Mapping[str, Any]) -> dict[str, Any]:
    """`val_loss` and `train/loss` become `loss`, so that the curves overlay."""
    renamed: dict[str, Any] = {}
    for tag, value in values.items():
        bare = _PHASE_AFFIX.sub("", tag, count=1)
        renamed[tag if bare in values or bare in renamed else bare] = value
    return renamed
