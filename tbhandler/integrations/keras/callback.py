"""The Keras callback."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import keras

from tbhandler.common.paths import PathLike
from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.keras.gradients import GradientTap
from tbhandler.integrations.keras.position import Position
from tbhandler.integrations.setup import make_setup
from tbhandler.protocol.collector import evaluate
from tbhandler.protocol.message import WEIGHT_SUMMARIES
from tbhandler.runs.phases import VALID
from tbhandler.summaries.weights import by_path
from tbhandler.tensors.transfer import is_device_scalar, snapshot

_JAX_STATE = ("trainable", "non_trainable", "optimizer", "metrics")
_LONGEST_VECTOR = 100


class TensorBoardCallback(keras.callbacks.Callback):
    """Logs `fit`'s metrics and validations. `options` are those of every bridge.

    It has no `on_train_batch_end`, for whose sake Keras would wait for the device at every step.
    It wraps the train function instead.
    """

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        super().__init__()
        self.bridge = Bridge(make_setup(model_dir, **options))
        self._position = Position(None)
        self._tap: GradientTap | None = None
        self._epoch = self._first_step = self._coming_batches = self._execution_batches = 0
        self._due: list[str] = []
        self._rate: Any = None
        self._is_last = self._is_noted = self._has_graph = False

    def on_train_begin(self, logs: Any = None) -> None:
        self.bridge.stop()  # an interrupt skips on_train_end

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._is_noted = epoch, False
        if self.bridge.session is None:  # only now has a backup been restored
            self._start(self.model, epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        session, count = self.bridge.session, self._execution_batches
        epoch_batches = self.params.get("steps")
        self._coming_batches = min(count, epoch_batches - batch) if epoch_batches else count
        is_last_epoch = self._epoch + 1 == self.params.get("epochs")
        self._is_last = is_last_epoch and batch + self._coming_batches == epoch_batches
        step = self._position.step_after(self._coming_batches)
        is_new = session is not None and step > self.bridge.step
        self._due = session.due(step, is_last=self._is_last) if session and is_new else []
        # Read now: a schedule will have moved on by the step's end.
        self._rate = evaluate(self._learning_rate) if self._due else None

    def on_test_begin(self, logs: Any = None) -> None:
        self._end_epoch()

    def on_test_end(self, logs: Any = None) -> None:
        if self.bridge.session is not None:
            self.bridge.results(VALID, _as_scalars(logs or {}), self._epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        if self.bridge.session is not None:
            if self.bridge.step != self._first_step:
                self.bridge.session.summarise_last(self.bridge.step, self.model)
            self.bridge.stop()
            self._unwrap(self.model)
            if self._tap is not None:
                self._tap.remove()

    def _start(self, model: Any, epoch: int) -> None:
        bridge, optimizer, options = self.bridge, model.optimizer, self.bridge.setup.options
        self._position = Position(optimizer)
        self._execution_batches = model.steps_per_execution
        run = self._position.settle(bridge, model, epoch, self.params.get("steps") or 1)
        settings = {"model": model.name, "epochs": self.params.get("epochs")}
        if optimizer is not None:
            settings["optimizer"] = optimizer.get_config()
        self._first_step, self._has_graph = self._position.step_after(), False
        bridge.start(self._first_step, run, settings)
        self._position.note(bridge, model, epoch)
        self._unwrap(model)
        logs_weights = options.is_on and options.tensorboard_log_weights
        self._tap = GradientTap(model) if logs_weights and optimizer is not None else None
        model.train_function = partial(self._execute, model, model.train_function)

    def _unwrap(self, model: Any) -> None:
        function = model.train_function
        owner = getattr(getattr(function, "func", None), "__self__", None)
        if owner is self:
            model.train_function = function.args[1]

    def _execute(self, model: Any, train_function: Any, *args: Any) -> Any:
        count, self._coming_batches = self._coming_batches, 0
        session, position = self.bridge.session, self._position
        if not count or session is None:  # a later `fit`, without this callback
            return train_function(*args)
        result = train_function(*args)  # raises if the data has run out
        position.batches += count
        if not self._has_graph:
            self._has_graph = True
            session.write_graph(model)
        may_be_short = self._execution_batches > 1 and not self.params.get("steps")
        if (self._due or may_be_short) and isinstance(result, tuple):
            # On JAX the model holds nothing. `fit` does just this next, so that `self.model` works.
            model._jax_state = {
                f"{n}_variables": v for n, v in zip(_JAX_STATE, result[1], strict=True)
            }
            model._jax_state_synced = False
            model = self.model
        if may_be_short:
            position.correct()
        if position.step_after() > self.bridge.step:
            self.bridge.step = position.step_after()
            values = _as_scalars(result[0] if isinstance(result, tuple) else result)
            if self._rate is not None:
                values.setdefault("learning_rate", self._rate)
            session.step(
                self.bridge.step,
                values,
                epoch=self._epoch,
                is_last=self._is_last,
                model=model,
                gradients=self._gradients(model),
            )
        return result

    def _end_epoch(self) -> None:
        if self.bridge.session is not None and not self._is_noted:
            self._is_noted, self._coming_batches = True, 0
            self._position.note(self.bridge, self.model, self._epoch + 1)

    def _learning_rate(self) -> Any:
        rate = getattr(self.model.optimizer, "learning_rate", None)
        return snapshot(rate) if is_device_scalar(rate) else rate

    def _gradients(self, model: Any) -> dict[str, Any] | None:
        if self._tap is None or WEIGHT_SUMMARIES not in self._due:
            return None
        return {name: self._tap.gradient_of(w) for name, w in by_path(model.weights).items()}


def _as_scalars(results: Mapping[str, Any]) -> dict[str, Any]:
    """A short vector, such as F1 by class, becomes `name/0`, `name/1` and so on."""
    scalars = {}
    for name, value in results.items():
        shape: Any = getattr(value, "shape", ())
        is_vector = len(shape) == 1 and 1 < shape[0] <= _LONGEST_VECTOR
        scalars[name] = dict(enumerate(keras.ops.unstack(value))) if is_vector else value
    return scalars
