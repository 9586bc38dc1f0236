"""The Keras callback."""

from __future__ import annotations

from functools import partial
from typing import Any

import keras

from tbhandler.collector import evaluate
from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.keras.gradients import GradientTap
from tbhandler.integrations.keras.position import Position
from tbhandler.integrations.keras.window import MetricWindow, as_scalars
from tbhandler.paths import PathLike
from tbhandler.summaries.weights import by_path, weight_summaries

_JAX_STATE = ("trainable", "non_trainable", "optimizer", "metrics")


class TensorBoardCallback(keras.callbacks.Callback):
    """Logs `fit`'s metrics and validations. `options` are those of every bridge.

    It has no `on_train_batch_end`, for whose sake Keras would wait for the device at every step.
    It wraps the train function instead.
    """

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        super().__init__()
        self.bridge = Bridge(model_dir, **options)
        self._coming_batches = 0
        self._tap: GradientTap | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self.bridge.stop(completed=False)  # an interrupt skips on_train_end

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.bridge.epoch = epoch
        if not self.bridge.is_training:  # only now has a backup been restored
            self._start(self.model, epoch)
        self._window.begin_epoch()
        self._is_noted = False

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        bridge, count = self.bridge, self._execution_batches
        self._coming_batches = min(count, (self._epoch_batches or batch + count) - batch)
        step, bridge.message = self._position.step_after(self._coming_batches), None
        is_due = step > bridge.step and bridge.begin(step)
        self._rate = evaluate(self._learning_rate) if is_due else None

    def on_test_begin(self, logs: Any = None) -> None:
        self._end_epoch()

    def on_test_end(self, logs: Any = None) -> None:
        if self.bridge.is_training:
            self.bridge.validate(as_scalars(logs or {}))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        if self.bridge.is_training:
            self.bridge.stop(completed=True)
            self._unwrap(self.model)
            if self._tap is not None:
                self._tap.remove()

    def _start(self, model: Any, epoch: int) -> None:
        bridge, optimizer = self.bridge, model.optimizer
        self._position, self._window = Position(optimizer), MetricWindow()
        self._epoch_batches, self._execution_batches = (
            self.params.get("steps"),
            model.steps_per_execution,
        )
        run = self._position.settle(bridge, model, epoch, self._epoch_batches or 1)
        settings = {"model": model.name, "epochs": self.params.get("epochs")}
        if optimizer is not None:
            settings["optimizer"] = optimizer.get_config()
        bridge.start(self._position.step_after(), run, settings)
        bridge.subject, bridge.scalars, bridge.weights = model, self._scalars, self._weights
        self._position.note(bridge, model, epoch)
        self._logs: dict[str, Any] = {}
        self._rate, self._has_graph = None, False
        self._unwrap(model)
        self._tap = GradientTap(model) if bridge.logs_weights and optimizer is not None else None
        model.train_function = partial(self._execute, model, model.train_function)

    def _unwrap(self, model: Any) -> None:
        function = model.train_function
        owner = getattr(getattr(function, "func", None), "__self__", None)
        if owner is self:
            model.train_function = function.args[1]

    def _execute(self, model: Any, train_function: Any, *args: Any) -> Any:
        count, self._coming_batches = self._coming_batches, 0
        if not count:  # a later `fit`, without this callback
            return train_function(*args)
        result = train_function(*args)  # raises if the data has run out
        bridge, position = self.bridge, self._position
        is_due = bridge.message is not None and bool(bridge.message.ops_to_run)
        position.batches += count
        self._logs = result[0] if isinstance(result, tuple) else result
        if not self._has_graph:
            self._has_graph = True
            bridge.write_graph(model)
        if is_due and isinstance(result, tuple):
            # On JAX the model holds nothing. `fit` does just this next, so that `self.model` works.
            model._jax_state = {
                f"{n}_variables": v for n, v in zip(_JAX_STATE, result[1], strict=True)
            }
            model._jax_state_synced = False
            model = self.model
        if is_due and self._execution_batches > 1 and bridge.message is not None:
            position.correct()
            bridge.message.current_iter = position.step_after()
        bridge.finish()
        return result

    def _end_epoch(self) -> None:
        if self.bridge.is_training and not self._is_noted:
            self._is_noted, self._coming_batches, model = True, 0, self.model
            self._window.end_epoch(model)
            if self._execution_batches > 1:
                self._position.correct()
                self.bridge.step = self._position.step_after()
            self._position.note(self.bridge, model, (self.bridge.epoch or 0) + 1)

    def _learning_rate(self) -> Any:
        return getattr(self.model.optimizer, "learning_rate", None)

    def _scalars(self) -> dict[str, Any]:
        # A custom step's own outputs are that step's. A schedule has moved on since its start.
        rate = self._learning_rate() if self._rate is None else self._rate
        rates = {} if rate is None else {"learning_rate": rate}
        return self._window.take(self.model, rates | self._logs)

    def _weights(self) -> dict[str, Any]:
        weights, tap = by_path(self.model.weights), self._tap
        return weight_summaries(
            weights, tap and {n: tap.gradient_of(w) for n, w in weights.items()}
        )
