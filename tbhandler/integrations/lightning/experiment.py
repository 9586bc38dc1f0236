"""What `self.logger.experiment` is."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

from tbhandler.integrations.bridge import guarded
from tbhandler.integrations.lightning.hooks import Hooks
from tbhandler.integrations.summary_writer import SummaryWriter
from tbhandler.writing.writer import Writer


class Experiment(SummaryWriter):
    """Our `SummaryWriter`, on the run's folder for the trainer's phase at each call."""

    def __init__(self, hooks: Hooks) -> None:
        self.bridge = hooks.bridge
        self._hooks = hooks
        self._storage, self._writers = None, {}  # the run has them

    @property
    def log_dir(self) -> Any:  # type: ignore[override]
        self._hooks.open()
        run = self.bridge.run
        return None if run is None or run.path is None else f"{run.path}/{self._hooks.phase}"

    @guarded
    def _put(self, folder: str, values: Mapping[str, Any], step: Any, walltime: Any) -> None:
        super()._put(folder, values, step, walltime)

    def _open(self, folder: str) -> Any:
        self._hooks.open()
        path = posixpath.join(self._hooks.phase, folder).rstrip("/")
        return Writer(None) if self.bridge.run is None else self.bridge.run.writer(path)
