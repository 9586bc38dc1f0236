"""The Keras callback."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import keras

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import PathLike
from tbhandler.integrations.bridge import Bridge, guarded
from tbhandler.integrations.keras.gradients import GradientTap, can_tap_gradients
from tbhandler.integrations.keras.position import (
    Position,
    fingerprint,
    learning_rate,
    optimizers_of,
)
from tbhandler.integrations.keras.steps import Coming, Steps
from tbhandler.integrations.names import phase_named_by, spread
from tbhandler.integrations.notes import find_note, read_notes
from tbhandler.integrations.setup import make_setup
from tbhandler.runs.phases import TEST, TRAIN, VALID
from tbhandler.summaries.gather import gather
from tbhandler.summaries.weights import by_path, weight_summaries, without_overflow


class TensorBoardCallback(keras.callbacks.Callback):
    """Logs the figures of `fit` and `evaluate`. `options` are those of every bridge."""

    async_safe = True  # or Keras would wait for the device after every batch

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        super().__init__()
        self.bridge = Bridge(make_setup(model_dir, **options))
        self._steps = Steps(self.bridge)
        self._position = Position(None)
        self._tap: GradientTap | None = None
        self._is_fitting = False
        self._epoch = self._call_batches = self._first_step = 0
        self._heavy_step: int | None = None  # whose summaries wait for its batch to have run
        self._epoch_logs: Mapping[str, Any] = {}
        self._written_names: set[str] = set()

    def set_model(self, model: Any) -> None:
        if any(kind.__module__.startswith("tf_keras") for kind in type(model).__mro__):
            raise ConfigError("this model is of tf_keras, which is Keras 2; only Keras 3 is served")
        super().set_model(model)

    def set_params(self, params: Any) -> None:
        """Each `fit` or `evaluate` starts with this, but not the validation inside a `fit`."""
        super().set_params(params)
        self._stop()  # an error skips on_train_end

    def on_train_begin(self, logs: Any = None) -> None:
        self._stop()
        self._is_fitting = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._write_added_logs()
        self._epoch = epoch
        if not self.bridge.is_training:  # only now has a backup been restored
            self._start(self.model, epoch)
        self._note(epoch)  # a callback after this one may have swapped the weights for a checkpoint

    @guarded
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        position, size = self._position, self.params.get("steps")
        may_be_short = not size and self._call_batches > 1
        # On JAX, a `predict` here would cost the model its weights if no batch is left to come.
        must_wait = not size and self.bridge.setup.summaries and keras.backend.backend() == "jax"
        if self._heavy_step is not None and not must_wait:
            self._summarise(self._step_reached(batch) if may_be_short else self._heavy_step)
        end = min(batch + self._call_batches, size) if size else batch + self._call_batches
        before, step = position.step_after(batch), position.step_after(end)
        if step == before:
            return  # it only accumulates
        is_due, is_heavy_due = self.bridge.schedule.due(before, step)
        if is_heavy_due and self._heavy_step is None:
            self._heavy_step = step
        ends_epoch = bool(size) and step == position.step_after(size)
        # The rate is read now, since a schedule will have moved on by the step's end.
        ours = {}
        if is_due or ends_epoch:
            ours = self._learning_rates(batches_ahead=position.last_update_in(end) - batch)
        is_first = before == self._first_step  # from whose time the speed is measured
        is_urgent = (is_due or is_first) and not ends_epoch and not may_be_short
        self._steps.expect(batch // self._call_batches, Coming(step, self._epoch, ours, is_urgent))

    @guarded
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps.arrive(batch // self._call_batches, logs or {})

    @guarded
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, size = self.model, self.params.get("steps")
        called = self._steps.calls * self._call_batches
        batches = min(called, size or called)
        if self._call_batches > 1:
            batches = self._position.batches_run(batches)
        step = self._position.end_epoch(batches)
        is_last = epoch + 1 == self.params.get("epochs") or model.stop_training
        self._epoch_logs, self._written_names = logs or {}, set(logs or {})
        by_phase = _by_phase(self._epoch_logs)
        self._steps.end_epoch(step, by_phase.pop(TRAIN), is_last=is_last)
        self._write_results(step, by_phase)
        if is_last or (self._heavy_step is not None and self._heavy_step <= step):
            self._summarise(step)
        self._heavy_step = None
        self._note(epoch + 1)

    @guarded
    def on_train_end(self, logs: Any = None) -> None:
        self._write_added_logs()
        if self.bridge.is_training:
            self._summarise(self.bridge.step)  # if a later callback stopped the training
            self._note(self._epoch + 1)
        self._stop()

    @guarded
    def on_test_end(self, logs: Any = None) -> None:
        """An `evaluate` of its own is a test. A `fit`'s validation comes with the epoch's logs."""
        bridge = self.bridge
        if self._is_fitting or not bridge.setup.options.is_on:
            return
        note = find_note(bridge, read_notes(bridge), weights=fingerprint(self.model))
        bridge.open_for_results(None if note is None else note["run"])
        self._write_results(bridge.step if note is None else note["step"], {TEST: logs or {}})
        bridge.stop()

    def _start(self, model: Any, epoch: int) -> None:
        bridge, optimizer, options = self.bridge, model.optimizer, self.bridge.setup.options
        self._position = Position(next(iter(optimizers_of(model).values()), None))
        self._call_batches = model.steps_per_execution
        continues = self._position.find_start(bridge, model, epoch, self.params.get("steps") or 1)
        self._first_step = self._position.step_after(0)
        bridge.start(self._first_step, continues)
        settings = {"model": model.name, "epochs": self.params.get("epochs")}
        bridge.write_settings(
            settings | ({"optimizer": optimizer.get_config()} if optimizer else {})
        )
        weakref.finalize(self, self._steps.flush)  # Keras tells no callback of an error
        bridge.write_graph(model)
        wants_gradients = options.is_on and options.tensorboard_log_weights
        if wants_gradients and optimizer is not None and can_tap_gradients():
            self._tap = GradientTap(model)

    def _stop(self) -> None:
        self._steps.flush()
        self._steps.forget_epoch()
        self.bridge.stop()
        if self._tap is not None:
            self._tap.remove()
        self._tap, self._is_fitting, self._heavy_step, self._epoch_logs = None, False, None, {}

    @guarded
    def _write_added_logs(self) -> None:
        """What the callbacks after this one have added to the last epoch's logs."""
        logs, self._epoch_logs = self._epoch_logs, {}
        by_phase = _by_phase({n: v for n, v in logs.items() if n not in self._written_names})
        self._steps.add_to_last(by_phase.pop(TRAIN))
        self._write_results(self.bridge.step, by_phase)

    def _write_results(self, step: int, by_phase: Mapping[str, Mapping[str, Any]]) -> None:
        for phase, results in by_phase.items():
            self.bridge.log(phase, step, self.bridge.tags(phase, spread(results)))

    def _step_reached(self, batches_at_most: int) -> int:
        _ = self.model  # on JAX, this brings the optimizer's state back from the compiled step
        return self._position.step_after(self._position.batches_run(batches_at_most))

    def _learning_rates(self, batches_ahead: int) -> dict[str, Any]:
        rates = {
            f"learning_rate/{name}".rstrip("/"): learning_rate(optimizer, batches_ahead)
            for name, optimizer in optimizers_of(self.model).items()
        }
        return gather(rates)

    @guarded
    def _note(self, epochs_done: int) -> None:
        self._position.note(self.bridge, self.model, epochs_done)

    def _summarise(self, step: int) -> None:
        self._heavy_step, setup = None, self.bridge.setup
        if setup.summaries or setup.options.tensorboard_log_weights:
            self.bridge.summarise(step, self.model, self._weight_summaries)

    def _weight_summaries(self) -> dict[str, Any]:
        weights, tap = by_path(self.model.weights), self._tap
        gradients = {name: tap.gradient_of(weight) for name, weight in weights.items() if tap}
        summaries = weight_summaries(weights, gradients)
        if not can_tap_gradients():
            summaries["gradients"] = ValueError("they need a newer JAX, which has jax.new_ref")
        elif all(gradient is None for gradient in gradients.values()):
            summaries["gradients"] = ValueError("only those that model.optimizer applies are seen")
        return without_overflow(summaries) if self._position.may_skip_updates else summaries


def _by_phase(logs: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    by_phase: dict[str, dict[str, Any]] = {TRAIN: {}, VALID: {}, TEST: {}}
    for name, value in logs.items():
        by_phase[phase_named_by(name) or TRAIN][name] = value
    return by_phase
