"""The logger, and the callback that adds it beside any others. `Hooks` does the work of both."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tbhandler.common.paths import PathLike
from tbhandler.integrations.lightning.bases import Logger
from tbhandler.integrations.lightning.experiment import Experiment
from tbhandler.integrations.lightning.hooks import Hooks
from tbhandler.integrations.setup import make_setup
from tbhandler.runs.claims import LOGS, free_names
from tbhandler.storage import open_storage


class _Logger(Logger):
    """With no name or version, it leaves checkpoints where a trainer with no logger puts them."""

    name = version = ""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    @property
    def save_dir(self) -> str:
        return str(self._hooks.trainer.default_root_dir)

    @property
    def experiment(self) -> Experiment:
        return Experiment(self._hooks)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._hooks.take_metrics(metrics, step)

    def log_hyperparams(self, params: Any, metrics: Any = None, step: int | None = None) -> None:
        self._hooks.add_settings(params if isinstance(params, Mapping) else vars(params))
        if isinstance(metrics, Mapping):
            self._hooks.take_metrics(metrics, step)

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        self._hooks.note_weights()

    def finalize(self, status: str) -> None:
        self._hooks.stop()


class TensorBoardCallback(Hooks):
    """Logs beside the trainer's own loggers, if any. `options` are those of every bridge."""

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        super().__init__(make_setup(model_dir, **options))
        self._logger = _Logger(self)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        self.attach(trainer)
        if self._logger not in trainer.loggers:
            trainer.loggers = [*trainer.loggers, self._logger]

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._unfinished_step or self.bridge.step, "run": self.bridge.reference}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict


class TensorBoardLogger(_Logger):
    """A Lightning logger. `options` are those of every bridge.

    Checkpoints go to `model_dir/logs/N/checkpoints`, unless their callback has a `dirpath`.

        Trainer(logger=TensorBoardLogger("out"))
    """

    name = LOGS

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        self._setup = make_setup(model_dir, **options)
        self._likely_run: str | None = None
        self._given_versions: set[str] = set()
        super().__init__(_LoggersHooks(self._setup, self))

    @property
    def save_dir(self) -> str:
        return self._setup.options.model_dir

    @property
    def version(self) -> str:  # type: ignore[override]
        """The run's name. Lightning asks before it loads a checkpoint, when that is only likely."""
        bridge = self._hooks.bridge
        name = bridge.run.name if bridge.run else (bridge.reference or "").partition("/")[0]
        if not name and self._likely_run is None:
            storage = open_storage(self.save_dir)
            self._likely_run = next(free_names(storage, self._setup.options.tensorboard_run))
        version = name or str(self._likely_run)
        self._given_versions.add(version)
        return version

    @property
    def log_dir(self) -> str:
        """The run's folder, which exists once this has been asked for."""
        self._hooks.open()
        return os.path.join(self.save_dir, LOGS, self.version)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """A trainer calls this as it starts, and it is the only call that leads to the trainer."""
        if model.trainer is not None:
            self._hooks.attach(model.trainer)

    def move_checkpoints(self, trainer: Any) -> None:
        """To the run that training has turned out to be."""

        def folder(version: str) -> str:
            return os.path.join(self.save_dir, LOGS, version, "checkpoints")

        ours, actual = set(map(folder, self._given_versions)), folder(self.version)
        for callback in trainer.checkpoint_callbacks:
            if hasattr(callback, "dirpath"):
                wanted = actual if callback.dirpath in ours else callback.dirpath
                callback.dirpath = trainer.strategy.broadcast(wanted)


class _LoggersHooks(Hooks):
    def __init__(self, setup: Any, logger: TensorBoardLogger) -> None:
        super().__init__(setup)
        self._logger = logger

    def on_train_start(self, trainer: Any, module: Any) -> None:
        super().on_train_start(trainer, module)
        self._logger.move_checkpoints(trainer)
