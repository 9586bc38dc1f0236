"""The handler that keeps checkpoints."""

from __future__ import annotations

from typing import Any

from tbhandler.common.errors import StorageError
from tbhandler.common.paths import PARTIAL_SUFFIX, hide_credentials
from tbhandler.common.warnings import Warnings
from tbhandler.engine.application import Application
from tbhandler.engine.checkpoints import Checkpoint, checkpoints_in, save
from tbhandler.engine.state import snapshot
from tbhandler.handler.lifetime import Handler
from tbhandler.protocol.message import Message
from tbhandler.runs.claims import MODELS
from tbhandler.runs.phases import TRAIN
from tbhandler.storage import Storage


class CheckpointSaver(Handler):
    """Saves every `save_every_n` steps, and at the end.

    Receivers run in any order, so a step is saved only once the next begins. By then every
    handler has written its summaries.
    """

    def __init__(
        self,
        app: Application,
        storage: Storage,
        run_name: str,
        initial_iter: int,
        save_every_n: int,
        max_checkpoints: int,
        init_from: str | None,
        is_chief: bool,
        resumed: Checkpoint | None,
        **_unused: Any,
    ) -> None:
        self._app = app
        self._storage = storage
        self._folder = f"{MODELS}/{run_name}"
        self._every_n = save_every_n
        self._max_checkpoints = max_checkpoints
        self._init_from = init_from and hide_credentials(init_from)
        self._saved_step = initial_iter
        self._warnings = Warnings()
        self._is_chief = is_chief
        found = checkpoints_in(storage, self._folder) if is_chief else []
        self._branch = found[-1].branch if found else 0
        self._kept = [checkpoint for checkpoint in found if checkpoint.branch == self._branch]
        if is_chief:
            for partial in storage.local(self._folder).glob(f"*{PARTIAL_SUFFIX}"):
                partial.unlink()
        if found and found[-1] != resumed:
            # A rewind. From now on this is the run's newest state, whatever steps came later.
            self._branch, self._kept = self._branch + 1, []
            self._save(initial_iter)
        super().__init__(app)

    def on_iter_started(self, app: Application, iter_msg: Message, **_: Any) -> None:
        step = app.completed_iter
        if iter_msg.phase == TRAIN and step and self._every_n > 0 and step % self._every_n == 0:
            try:
                self._save_if_new(step)
            except StorageError as error:
                self._warnings.once(
                    "save", f"{error}; training goes on, and the next will be tried"
                )

    def on_close(self) -> None:
        self._save_if_new(self._app.completed_iter)

    def _save_if_new(self, step: int | None) -> None:
        if self._is_chief and step is not None and step > self._saved_step:
            self._save(step)

    def _save(self, step: int) -> None:
        checkpoint = Checkpoint(self._folder, self._branch, step)
        arrays = snapshot(self._app.checkpoint_objects())
        self._storage.sync()
        try:
            save(self._storage, checkpoint.path, arrays, self._init_from)
            self._saved_step = step
            self._warnings.forget("save")
            self._kept.append(checkpoint)
            while 0 < self._max_checkpoints < len(self._kept):
                self._storage.remove(self._kept.pop(0).path)
        except OSError as error:
            where = self._storage.locate(checkpoint.path)
            raise StorageError(f"cannot save {where}: {error.strerror}") from error
