"""The handler in Transformers: `Trainer(..., callbacks=[TensorBoardCallback("out")])`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tbhandler.common.errors import require
from tbhandler.common.paths import PathLike
from tbhandler.integrations.bridge import Bridge, without_phase
from tbhandler.integrations.setup import make_setup
from tbhandler.runs.phases import TEST, VALID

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
        self.bridge = Bridge(make_setup(model_dir, **options))
        self._step: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        # This part of the state goes into each checkpoint, and comes back with it.
        reference = state.stateful_callbacks.get(_STATE_KEY, {}).get("run")
        settings = args.to_dict() | {"model": getattr(model, "name_or_path", "")}
        is_chief = None if state.is_world_process_zero else False
        session = self.bridge.start(state.global_step, reference, settings, is_chief)
        state.stateful_callbacks[_STATE_KEY] = {"run": self.bridge.reference}
        if self._step is not None:  # an interrupt skips on_train_end
            self._step.close()
        self._step = TorchStep(self.bridge, session, model)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step.begin(is_last=state.global_step + 1 >= state.max_steps)

    def on_pre_optimizer_step(self, *_: Any, optimizer: Any, **__: Any) -> None:
        self._step.before_update(optimizer)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step.after_batch()
        if self._step.is_due:
            control.should_log = True
        if not control.should_log:
            self._step.finish(int(state.epoch or 0))

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_training_stop and self.bridge.setup.options.is_on:  # get the last loss
            control.should_log = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if self.bridge.session is None or any(key.endswith("_runtime") for key in logs):
            return  # an evaluation, or the summary of the whole training
        values = {key: value for key, value in logs.items() if key != "epoch"}
        if self._step.is_open and state.global_step > self.bridge.step:
            self._step.add_batch(values)
            self._step.finish(int(state.epoch or 0))
        else:
            self.bridge.session.step(state.global_step, values)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        if state.global_step and self.bridge.session is None and args.load_best_model_at_end:
            return  # the model is no longer that of the last step
        kept = {k: v for k, v in metrics.items() if not k.endswith(_NOT_METRICS)}
        is_test = all(key.startswith("test_") for key in kept)
        self.bridge.results(TEST if is_test else VALID, without_phase(kept))

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._step.close(completed=True)
        self.bridge.stop()
