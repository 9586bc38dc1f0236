"""The handler in Transformers: `Trainer(..., callbacks=[TensorBoardCallback("out")])`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tbhandler.errors import require
from tbhandler.integrations.bridge import Bridge, without_phase
from tbhandler.message import TF_SUMMARIES
from tbhandler.paths import PathLike

if not TYPE_CHECKING:
    require("transformers", "transformers")
    require("torch", "transformers")
from transformers import TrainerCallback

from tbhandler.integrations.torch_step import TorchStep

_STATE_KEY = "tbhandler"
_NOT_METRICS = ("epoch", "_runtime", "_per_second", "_preparation_time")


class TensorBoardCallback(TrainerCallback):
    """Logs the Trainer's loss, rate and evaluations. `options` are those of every bridge.

    The loss reaches a callback only when the Trainer logs, so a due step makes it log.
    """

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        self.bridge = Bridge(model_dir, **options)
        self._step: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        # This part of the state goes into each checkpoint, and comes back with it.
        reference = state.stateful_callbacks.get(_STATE_KEY, {}).get("run")
        settings = args.to_dict() | {"model": getattr(model, "name_or_path", "")}
        is_chief = None if state.is_world_process_zero else False
        self.bridge.start(state.global_step, reference, settings, is_chief)
        state.stateful_callbacks[_STATE_KEY] = {"run": self.bridge.reference}
        if self._step is not None:  # an interrupt skips on_train_end
            self._step.close()
        self._step = TorchStep(self.bridge, model)
        self.bridge.scalars = self._take_logs
        self._logs: dict[str, Any] = {}
        self._loss_sum, self._last_point = 0.0, state.global_step
        self._last_log = state.global_step

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bridge.epoch = int(state.epoch or 0)
        self._step.begin(state.global_step + 1, is_last=state.global_step + 1 >= state.max_steps)

    def on_pre_optimizer_step(self, *_: Any, optimizer: Any, **__: Any) -> None:
        self._step.before_update(optimizer)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step.after_batch()
        if self.bridge.wants(TF_SUMMARIES):
            control.should_log = True
        else:
            self.bridge.finish()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_training_stop and self.bridge.is_on:  # stopped early: get the last loss
            control.should_log = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if not self.bridge.is_training or any(key.endswith("_runtime") for key in logs):
            return  # an evaluation, or the summary of the whole training
        self._logs |= {key: value for key, value in logs.items() if key != "epoch"}
        message = self.bridge.message
        if "loss" in logs and state.global_step > self._last_log:
            self._loss_sum += logs["loss"] * (state.global_step - self._last_log)
            self._last_log = state.global_step
            if message is not None and message.current_iter == state.global_step:
                self.bridge.finish()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        if state.global_step and not self.bridge.is_training and args.load_best_model_at_end:
            return  # the model is no longer that of the last step
        kept = {k: v for k, v in metrics.items() if not k.endswith(_NOT_METRICS)}
        self.bridge.validate(without_phase(kept))

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bridge.stop(completed=True)

    def _take_logs(self) -> dict[str, Any]:
        """The Trainer's own logging may have cut the time since our last point into pieces."""
        logs, self._logs = self._logs, {}
        if self._last_log > self._last_point:
            logs["loss"] = self._loss_sum / (self._last_log - self._last_point)
        self._loss_sum, self._last_point = 0.0, self._last_log
        return logs
