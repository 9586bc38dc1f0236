"""The handler in Lightning: `Trainer(callbacks=[TensorBoardCallback("out")])`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tbhandler.common.errors import require
from tbhandler.common.paths import PathLike
from tbhandler.integrations.bridge import Bridge, without_phase
from tbhandler.integrations.setup import make_setup
from tbhandler.runs.phases import TEST, VALID

if not TYPE_CHECKING:
    require("lightning", "lightning")
from lightning.pytorch import Callback

from tbhandler.integrations.torch_step import TorchStep, numbers_in


class TensorBoardCallback(Callback):
    """Logs what the module passes to `self.log`. `options` are those of every bridge."""

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        self.bridge = Bridge(make_setup(model_dir, **options))
        self._restored: Mapping[str, Any] = {}
        self._before: dict[str, Any] = {}
        self._epoch_is_open = False
        self._step: Any = None

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.bridge.step, "run": self.bridge.reference}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    def on_train_start(self, trainer: Any, module: Any) -> None:
        known, self._restored = self._restored or self.state_dict(), {}
        self._global_step = trainer.global_step  # which counts each optimizer's updates
        step = self._global_step and (known["step"] or self._global_step // len(trainer.optimizers))
        keys = ("max_epochs", "max_steps", "accumulate_grad_batches", "precision", "world_size")
        settings = {"trainer": {key: getattr(trainer, key) for key in keys}}
        for source in (trainer.datamodule, module):
            settings |= getattr(source, "hparams", None) or {}
        is_chief = None if trainer.is_global_zero else False
        session = self.bridge.start(step, known["run"], settings, is_chief)
        self._step = TorchStep(self.bridge, session, module)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        if not self._step.is_open:  # else this batch adds to a step that has begun
            ends_epoch = batch_idx + trainer.accumulate_grad_batches >= trainer.num_training_batches
            is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
            is_last_step = trainer.global_step + 1 == trainer.max_steps
            self._step.begin(is_last=(ends_epoch and is_last_epoch) or is_last_step)
        self._before = dict(trainer.logged_metrics)

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        self._step.before_update(optimizer)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        self._step.after_batch()
        values = self._newly_logged(trainer, "_step")
        if "loss" not in values and isinstance(outputs, Mapping) and "loss" in outputs:
            values["loss"] = outputs["loss"] * trainer.accumulate_grad_batches
        self._step.add_batch(numbers_in(values))
        if trainer.global_step != self._global_step:
            self._global_step = trainer.global_step
            self._step.finish(trainer.current_epoch)

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._before = dict(trainer.logged_metrics)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._give_results(VALID, trainer)

    def on_test_start(self, trainer: Any, module: Any) -> None:
        self._before = dict(trainer.logged_metrics)

    def on_test_end(self, trainer: Any, module: Any) -> None:
        self._give_results(TEST, trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        # The module's own hook comes after this one, so the results are taken at the next.
        self._before, self._epoch_is_open = dict(trainer.logged_metrics), True

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        session = self.bridge.session
        if session and self._epoch_is_open and (results := self._newly_logged(trainer, "")):
            session.epoch(self.bridge.step, results, model=module, gradients={})
        self._epoch_is_open = False

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.on_train_epoch_start(trainer, module)
        self._stop(completed=True)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._stop(completed=False)

    def _give_results(self, phase: str, trainer: Any) -> None:
        # After `fit`, the trainer may have loaded the checkpoint of another step.
        if self._restored.get("step", self.bridge.step) == self.bridge.step:
            self.bridge.results(phase, self._newly_logged(trainer, "_epoch"), trainer.current_epoch)

    def _stop(self, *, completed: bool) -> None:
        if self._step is not None:
            self._step.close(completed=completed)
        self.bridge.stop()
        self._step, self._before, self._epoch_is_open = None, {}, False

    def _newly_logged(self, trainer: Any, fork_suffix: str) -> dict[str, Any]:
        """Lightning keeps every phase's old values. Those of this one are new tensor objects."""
        current, values = trainer.callback_metrics, {}
        for tag, value in trainer.logged_metrics.items():
            if tag in current and value is not self._before.get(tag):
                unforked = tag.replace(fork_suffix, "") if tag.count(fork_suffix) == 1 else tag
                values[unforked if unforked in current else tag] = value
        return without_phase(values)
