"""Following a Lightning trainer, so that each logged value gets its phase and its step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tbhandler.integrations.bridge import Bridge, guarded
from tbhandler.integrations.lightning.bases import Callback
from tbhandler.integrations.names import phase_named_by
from tbhandler.integrations.notes import find_note, read_notes, shapes_of, write_note
from tbhandler.integrations.setup import Setup
from tbhandler.integrations.torch_steps import TorchSteps, fingerprint
from tbhandler.runs.phases import OTHER_AXES, TEST, TRAIN, VALID

_TRAINER_SETTINGS = [
    "max_epochs",
    "max_steps",
    "accumulate_grad_batches",
    "precision",
    "world_size",
]
_SPLITTING_STRATEGIES = {"FSDPStrategy", "DeepSpeedStrategy"}
# The parts of a loop in which a logged value means something particular.
_BATCH_END, _EPOCH_END, _SCORED_BATCHES, _ELSEWHERE = range(4)


class Hooks(Callback):
    """It goes first among the callbacks, so that it knows where the trainer is when others log."""

    def __init__(self, setup: Setup) -> None:
        self.bridge = Bridge(setup)
        self.trainer: Any = None
        self._steps: TorchSteps | None = None
        self._restored: Mapping[str, Any] = {}  # the run and step of a loaded checkpoint
        self._settings: dict[str, Any] = {}
        self._has_new_settings = False
        self._part = _ELSEWHERE
        self._step = 0  # at which a value that is logged now arises
        self._unfinished_step: int | None = None  # complete, but its values have yet to be logged
        self._noted_step: int | None = None
        self._own_axis_names: set[str] = set()
        self._aliases: dict[str, str] = {}

    def attach(self, trainer: Any) -> None:
        self.trainer = trainer
        trainer.callbacks = [self, *(other for other in trainer.callbacks if other is not self)]
        setup = self.bridge.setup
        if setup.options.is_on and setup.is_every_n_given:
            trainer.log_every_n_steps = setup.options.tensorboard_every_n
        elif setup.options.is_on and trainer.log_every_n_steps > 0:
            self.bridge.configure(tensorboard_every_n=trainer.log_every_n_steps)

    @property
    def phase(self) -> str:
        trainer = self.trainer
        if trainer is not None and (trainer.validating or trainer.sanity_checking):
            return VALID
        return TEST if trainer is not None and (trainer.testing or trainer.predicting) else TRAIN

    def open(self) -> None:
        """For what is logged outside a training."""
        is_other_worker = self.trainer is not None and not self.trainer.is_global_zero
        self.bridge.open_for_results(self._restored.get("run"), False if is_other_worker else None)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._step = step = _completed_steps(trainer, module)
        continues = self._restored.get("run")
        if step and not continues and trainer.is_global_zero:
            continues = self._run_that_reached(step, trainer, module)
        self.bridge.start(step, continues, None if trainer.is_global_zero else False)
        self._settings["trainer"] = {key: getattr(trainer, key) for key in _TRAINER_SETTINGS}
        self._has_new_settings, self._noted_step = True, None
        kinds = {kind.__name__ for kind in type(trainer.strategy).__mro__}
        self._steps = TorchSteps(self.bridge, module, is_split=bool(kinds & _SPLITTING_STRATEGIES))
        self._steps.is_scaled = getattr(trainer.precision_plugin, "scaler", None) is not None

    @guarded
    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._move(_ELSEWHERE)
        self._step = self.bridge.step + 1

    @guarded
    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._move(_ELSEWHERE)
        self._step = self.bridge.step + 1
        if self._has_new_settings:  # only now, since a module may add some in on_train_start
            self._write_settings()
        if self._steps is not None:
            is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
            ends_epoch = index + trainer.accumulate_grad_batches >= trainer.num_training_batches
            reaches_max_steps = trainer.global_step + 1 == trainer.max_steps
            self._steps.begin(is_last=(is_last_epoch and ends_epoch) or reaches_max_steps)

    @guarded
    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        if self._steps is not None:
            self._steps.note_rates(optimizer)
            self._steps.keep_gradients(optimizer)
            self._steps.call_inside(optimizer, before=self._steps.unscale)

    @guarded
    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self._part = _BATCH_END
        if self._steps is not None:
            self._steps.stop_watching()
        if (step := _completed_steps(trainer, module)) > self.bridge.step:
            self._step = self._unfinished_step = step

    @guarded
    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._move(_EPOCH_END)
        self._step = self.bridge.step

    @guarded
    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._move(_ELSEWHERE)
        self._step = self.bridge.step
        if self._steps is not None:
            self._steps.summarise()  # if the last step came unforeseen
        self.note_weights()

    @guarded
    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._move(_SCORED_BATCHES)
        if self.bridge.is_training:
            self._step = self.bridge.step
        elif not trainer.sanity_checking:
            self._find_scored_checkpoint(trainer, module)

    @guarded
    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        self._move(_ELSEWHERE)

    on_test_start = on_validation_start
    on_test_epoch_end = on_validation_epoch_end

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: Any) -> None:
        self.note_weights()

    @guarded
    def note_weights(self) -> None:
        """A logger cannot keep state in a checkpoint, so its run and step are found by these."""
        step, run = self._unfinished_step or self.bridge.step, self.bridge.run
        if self.bridge.is_training and run and run.is_chief and step != self._noted_step:
            self._noted_step = step
            weights = list(self.trainer.lightning_module.parameters())
            write_note(self.bridge, step, weights=fingerprint(weights), shapes=shapes_of(weights))

    @guarded
    def add_settings(self, settings: Mapping[str, Any]) -> None:
        self._settings |= settings
        self._has_new_settings = True

    @guarded
    def take_metrics(self, metrics: Mapping[str, Any], step: int | None) -> None:
        """What a logger gets. The trainer adds the epoch to all that is on its own axis."""
        self.open()
        if self.trainer is None:
            return self._log_by_names(metrics, step or 0)
        bridge, phase = self.bridge, self.phase
        if "epoch" not in metrics and step is not None and self._is_on_other_axis(metrics, step):
            self._own_axis_names.update(metrics)
            return bridge.log(OTHER_AXES[phase], int(step), metrics)
        values = bridge.tags(phase, metrics, self._unforked(metrics))
        if self._part == _EPOCH_END:
            epoch = {"epoch": values.pop("epoch")} if "epoch" in values else {}
            bridge.log(phase, self._step, values, is_epoch=True)
            values = epoch
        bridge.log(phase, self._step, values)
        if "epoch" in metrics:
            self._finish_step()

    @guarded
    def stop(self) -> None:
        try:
            self._move(_ELSEWHERE)
            if self._has_new_settings and (self.bridge.is_training or self.trainer is None):
                self.open()
                self._write_settings()
        finally:
            if self._steps is not None:
                self._steps.close()
            self._steps, self._restored, self._step = None, {}, self.bridge.step
            self.bridge.stop()

    def _move(self, part: int) -> None:
        self._part = part
        if self._unfinished_step is not None:
            self._finish_step()

    def _finish_step(self) -> None:
        """After the module's values, so that a name of its own beats one of ours."""
        step, self._unfinished_step = self._unfinished_step, None
        if step is not None and self._steps is not None:
            self._steps.finish(step, {}, self.trainer.current_epoch)

    def _write_settings(self) -> None:
        self._has_new_settings = False
        self.bridge.write_settings(self._settings)

    def _is_on_other_axis(self, metrics: Mapping[str, Any], step: int) -> bool:
        """As are a validation batch's values, and those logged with a `step` of the module's."""
        if self._part == _SCORED_BATCHES or not self._own_axis_names.isdisjoint(metrics):
            return True
        if self._part == _BATCH_END:  # where asking the trainer cannot start a collective call
            logged = self.trainer.logged_metrics
            if "step" in logged and metrics.keys() <= logged.keys():
                return True
        return step not in (self._step - 1, self._step, self.trainer.global_step)

    def _unforked(self, metrics: Mapping[str, Any]) -> dict[str, str]:
        """Lightning adds `_step` and `_epoch` to a name that is logged both ways.

        The main curve drops that again: the steps' in training, and else the epoch's.
        """
        for name in metrics.keys() - self._aliases.keys():
            stem, is_of_a_loader, loader = name.partition("/dataloader_idx_")
            bare, _, fork = stem.rpartition("_")
            if self.phase == TRAIN:
                is_forked = fork == "step" and self._part == _BATCH_END
                is_forked = is_forked and bare in self.trainer.callback_metrics
            else:
                twin = f"{bare}_step{is_of_a_loader}{loader}"
                is_forked = fork == "epoch" and twin in self._own_axis_names
            self._aliases[name] = f"{bare}{is_of_a_loader}{loader}" if is_forked else name
        return self._aliases

    def _log_by_names(self, metrics: Mapping[str, Any], step: int) -> None:
        """With no trainer to ask, as in Fabric."""
        for name, value in metrics.items():
            phase = phase_named_by(name) or TRAIN
            self.bridge.log(phase, int(step), self.bridge.tags(phase, {name: value}))

    def _run_that_reached(self, step: int, trainer: Any, module: Any) -> str | None:
        """Failing its weights, which averaging may have replaced, a checkpoint's step tells."""
        bridge = self.bridge
        if trainer.ckpt_path is None and bridge.step == step:
            return bridge.reference
        runs, weights = read_notes(bridge), fingerprint(module.parameters())
        note = find_note(bridge, runs, step=step, weights=weights)
        note = note or find_note(bridge, runs, step=step, shapes=shapes_of(module.parameters()))
        return None if note is None else note["run"]

    def _find_scored_checkpoint(self, trainer: Any, module: Any) -> None:
        if not self._restored and trainer.is_global_zero:
            weights = fingerprint(module.parameters())
            self._restored = find_note(self.bridge, read_notes(self.bridge), weights=weights) or {}
        self._step = self._restored.get("step", self.bridge.step)
        if self._restored:
            self.bridge.stop()  # what came before this was known went to another run


def _completed_steps(trainer: Any, module: Any) -> int:
    """Lightning's own axis. `global_step` is not it where the module steps its optimizers."""
    if module.automatic_optimization:
        return int(trainer.global_step)
    return int(trainer.fit_loop.total_batch_idx) + 1
