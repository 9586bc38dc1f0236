"""A run: its folder under `model_dir/logs`, and its two writers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from tbhandler.errors import ConfigError
from tbhandler.folders import LOGS, check_run_name, claim_run, is_version, versions
from tbhandler.message import TRAIN, VALID
from tbhandler.outputs import ImageFolder, Output
from tbhandler.paths import PathLike
from tbhandler.ranks import detect_chief
from tbhandler.steps import as_initial_iter
from tbhandler.storage import Storage, open_storage
from tbhandler.summaries.graph import Graph
from tbhandler.summaries.settings import Settings
from tbhandler.writer import Writer

SETTINGS_TAG = "settings"


class Run:
    """Claims `model_dir/logs/N`, on a disk or at an fsspec URL, and opens its two writers.

    `initial_iter` is the last completed step. Zero starts a new run. More continues the run
    that `continues` gives (a name, or a `reference` kept in a checkpoint), else the newest.
    `name` stands in place of the number. In a job of several workers only the chief writes;
    elsewhere `name` and `path` are None.

        with Run("out") as run:
            run.training.write(1, {"loss": 0.5})
    """

    def __init__(
        self,
        model_dir: PathLike,
        initial_iter: int = 0,
        *,
        name: str | None = None,
        continues: str | None = None,
        is_chief: bool | None = None,
        save_images: bool = False,
        outputs: Mapping[str, Iterable[Output]] | None = None,
        storage: Storage | None = None,
        on_takeover: Callable[[], None] | None = None,
    ) -> None:
        """`storage` is an engine's open `model_dir`. `on_takeover` replaces `close` when this
        process resumes the run elsewhere."""
        self.initial_iter = as_initial_iter(initial_iter)
        self.is_chief = detect_chief() if is_chief is None else is_chief
        self.name: str | None = None
        self.path: Any = None
        self._storage = storage
        self._own_writer: Writer | None = None
        self._pid = os.getpid()
        name, outputs = check_run_name(name), dict(outputs or {})
        if not outputs.keys() <= {TRAIN, VALID}:
            raise ConfigError(f"outputs has keys {list(outputs)}; expected {TRAIN} or {VALID}")
        with ExitStack() as self._closing:
            if self.is_chief:
                if storage is None:
                    storage = self._storage = open_storage(model_dir, writing=True)
                    self._closing.callback(storage.close)
                claim = claim_run(storage, LOGS, name, self._to_continue(storage, name, continues))
                self._closing.callback(claim.release)
                claim.on_takeover = storage.close_at_exit = on_takeover or self.close
                self.name = claim.name
                self.path = storage.locate(f"{LOGS}/{self.name}")
            self.training, self.validation = (
                self._open_phase(phase, outputs.get(phase, ()), save_images)
                for phase in (TRAIN, VALID)
            )
            self.training.lead(self.validation)
            self._closing = self._closing.pop_all()

    @property
    def reference(self) -> str | None:
        """What to keep in a checkpoint. Unlike the name, it fits no other `model_dir`'s run."""
        event_file = self.training.event_file
        return None if event_file is None else f"{self.name}/{event_file.suffix}"

    def write_graph(self, graph: Any) -> None:
        """Give both writers a `Graph`, or anything that `Graph` takes without a sample input."""
        graph = graph if isinstance(graph, Graph) else Graph(graph)
        self.training.write_graph(graph)
        self.validation.write_graph(graph)

    def write_config(self, settings: Any) -> None:
        """Show a mapping or dataclass as text, and in this run's row of the HParams tab.

        That tab keeps a run's first settings; later ones show as text only.
        """
        self.write_own(self.initial_iter, {SETTINGS_TAG: Settings(settings)})

    def write_own(self, step: int, values: Mapping[str, Any]) -> None:
        """Write to the run's own folder what belongs to neither phase."""
        if self.training.closed:
            raise ValueError(f"run {self.name} is closed")
        if self._own_writer is None:
            self._own_writer = self._open_writer("")
            if self.initial_iter:
                self._own_writer.supersede(self.initial_iter)
        self._own_writer.write(step, values)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._closing.close()
        # A child process leaves the folder and the uploads to its parent.
        self.training.close()
        self.validation.close()

    def _to_continue(self, storage: Storage, name: str | None, continues: str | None) -> str | None:
        run, _, witness = (continues or "").partition("/")
        if check_run_name(run) and (name is None or is_version(run, name)):
            files = storage.names(f"{LOGS}/{run}/{TRAIN}") if witness else []
            return run if not files or any(file.endswith(witness) for file in files) else None
        if not self.initial_iter:
            return None
        return (versions(storage, LOGS, name) or [name or "0"])[-1]

    def _open_phase(self, phase: str, outputs: Iterable[Output], save_images: bool) -> Writer:
        if save_images and self._storage is not None and self.is_chief:
            folder = self._storage.local(f"{LOGS}/{self.name}/images/{phase}")
            outputs = [*outputs, ImageFolder(folder)]
        return self._open_writer(phase, initial_iter=self.initial_iter, outputs=outputs)

    def _open_writer(self, subfolder: str, **options: Any) -> Writer:
        if self._storage is None or not self.is_chief:
            return Writer(None, **options)
        folder = f"{LOGS}/{self.name}/{subfolder}".rstrip("/")
        return self._closing.enter_context(self._storage.open_writer(folder, **options))

    def __getstate__(self) -> dict[str, Any]:
        """A copy writes to the same local folder. Any uploading stays with the original."""
        local = self._storage and open_storage(self._storage.local(""))
        return self.__dict__ | {"_closing": ExitStack(), "_storage": local}

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
