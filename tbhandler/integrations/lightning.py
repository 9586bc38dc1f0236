"""The handler in Lightning: `Trainer(callbacks=[TensorBoardCallback("out")])`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tbhandler.errors import require
from tbhandler.integrations.bridge import Bridge, without_phase
from tbhandler.paths import PathLike

if not TYPE_CHECKING:
    require("lightning", "lightning")
from lightning.pytorch import Callback

from tbhandler.integrations.torch_step import TorchStep, numbers_in


class TensorBoardCallback(Callback):
    """Logs what the module passes to `self.log`. `options` are those of every bridge."""

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        self.bridge = Bridge(model_dir, **options)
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
        self.bridge.start(step, known["run"], settings, None if trainer.is_global_zero else False)
        self._step = TorchStep(self.bridge, module)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        if self.bridge.message is None:  # else this batch adds to a step that has begun
            self.bridge.epoch = trainer.current_epoch
            ends_epoch = batch_idx + trainer.accumulate_grad_batches >= trainer.num_training_batches
            is_last = (ends_epoch and trainer.current_epoch + 1 == trainer.max_epochs) or (
                trainer.global_step + 1 == trainer.max_steps
            )
            # Early stopping may make any epoch's end the last step.
            self._is_watched = self._step.begin(self.bridge.step + 1, is_last=is_last) or ends_epoch
        if self._is_watched:
            self._before = dict(trainer.logged_metrics)

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        self._step.before_update(optimizer)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        self._step.after_batch()
        if self._is_watched or trainer.should_stop:
            values = self._newly_logged(trainer, "_step")
            if "loss" not in values and isinstance(outputs, Mapping) and "loss" in outputs:
                values["loss"] = outputs["loss"] * trainer.accumulate_grad_batches
            self._step.add_batch(numbers_in(values))
        if trainer.global_step != self._global_step:
            self._global_step = trainer.global_step
            self.bridge.finish()

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._before = dict(trainer.logged_metrics)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        # After `fit`, `validate` may have loaded the checkpoint of another step.
        is_current = self._restored.get("step", self.bridge.step) == self.bridge.step
        if is_current and not trainer.sanity_checking:
            self.bridge.validate(self._newly_logged(trainer, "_epoch"))

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        # The module's own hook comes after this one, so the results are taken at the next.
        self._before, self._epoch_is_open = dict(trainer.logged_metrics), True

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._epoch_is_open and (results := self._newly_logged(trainer, "")):
            self.bridge.begin(self.bridge.step, ends_epoch=True)
            self.bridge.finish(results)
        self._epoch_is_open = False

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.on_train_epoch_start(trainer, module)
        self._stop(completed=True)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._stop(completed=False)

    def _stop(self, *, completed: bool) -> None:
        if self._step is not None:
            self._step.close()
        self.bridge.stop(completed=completed)
        self._step, self._before, self._epoch_is_open = None, {}, False

    def _newly_logged(self, trainer: Any, fork_suffix: str) -> dict[str, Any]:
        """Lightning keeps every phase's old values. Those of this one are new tensor objects."""
        current, values = trainer.callback_metrics, {}
        for tag, value in trainer.logged_metrics.items():
            if tag in current and value is not self._before.get(tag):
                unforked = tag.replace(fork_suffix, "") if tag.count(fork_suffix) == 1 else tag
                values[unforked if unforked in current else tag] = value
        return without_phase(values)
