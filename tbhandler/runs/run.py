"""A run: its folder under `model_dir/logs`, and a writer for each phase."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tbhandler.common.errors import ConfigError
from tbhandler.common.forks import after_fork
from tbhandler.common.paths import PathLike
from tbhandler.common.values import boolean, initial_step, keyword, run_name
from tbhandler.common.warnings import Warnings
from tbhandler.runs.claims import LOGS, claim_run, run_to_continue
from tbhandler.runs.phases import PHASES, TEST, TRAIN, VALID
from tbhandler.runs.ranks import detect_chief
from tbhandler.runs.resume import Resume
from tbhandler.runs.writer import StoredWriter
from tbhandler.storage import Storage, open_storage, writing_to
from tbhandler.summaries.graphs.graph import Graph
from tbhandler.summaries.settings import Settings
from tbhandler.writing.outputs import ImageFolder, Output
from tbhandler.writing.writer import Writer

OutputsByPhase = Mapping[str, Iterable[Output]]
SETTINGS_TAG = "settings"
_OWN_FOLDER = ""


class Run:
    """Claims `model_dir/logs/N`, on a disk or at an fsspec URL, and opens its writers.

    `initial_iter` is the last completed step. Zero starts a new run. More continues the run
    that `continues` gives (a name, or a `reference` kept in a checkpoint), else the newest.
    `name` stands in place of the number. In a job of several workers only the chief writes;
    elsewhere `name` and `path` are None.

        with Run("out") as run:
            run.training.write(1, {"loss": 0.5})
    """

    _guesses_newest = True

    def __init__(
        self,
        model_dir: PathLike,
        initial_iter: int | str = 0,
        *,
        name: str | None = None,
        continues: str | None = None,
        is_chief: bool | str | None = None,
        save_images: bool | str = False,
        outputs: OutputsByPhase | None = None,
    ) -> None:
        name = keyword("name", name, run_name, None)
        self.initial_iter = initial_step(initial_iter)
        self.is_chief = detect_chief(is_chief)
        self.name: str | None = None
        self.path: Path | str | None = None
        self.closed = False
        self._saves_images = keyword("save_images", save_images, boolean, False)
        self._outputs = checked_outputs(outputs)
        self._storage: Storage | None = None
        self._writers: dict[str, Writer] = {}
        self._warnings = Warnings()
        self._pid = os.getpid()
        self._reset_lock()
        with ExitStack() as self._closing:
            if self.is_chief:
                self._claim(model_dir, name, continues)
            self._closing.callback(self._close_writers)
            self._open_phases()
            self._closing = self._closing.pop_all()

    @property
    def training(self) -> Writer:
        return self.writer(TRAIN)

    @property
    def validation(self) -> Writer:
        return self.writer(VALID)

    @property
    def test(self) -> Writer:
        """Its folder appears at first use."""
        return self.writer(TEST)

    @property
    def reference(self) -> str | None:
        """What to keep in a checkpoint. Unlike the name, it fits no other `model_dir`'s run."""
        event_file = self.training.event_file
        return None if event_file is None else f"{self.name}/{event_file.suffix}"

    def writer(self, folder: str) -> Writer:
        """The writer of a phase, by the phase's name."""
        return self._writers.get(folder) or self._open(folder)

    def earlier_steps(self, folder: str) -> Mapping[str, int]:
        """For each tag that earlier attempts left in a phase's folder, its last step there."""
        writer = self.writer(folder)
        return writer.earlier.standing_steps if isinstance(writer, StoredWriter) else {}

    def write_graph(self, graph: Any) -> None:
        """Give training and validation a `Graph`, or what `Graph` takes without a sample input."""
        graph = graph if isinstance(graph, Graph) else Graph(graph)
        self.training.write_graph(graph)
        self.validation.write_graph(graph)

    def write_config(self, settings: Any) -> None:
        """Show a mapping or dataclass as text, and in this run's row of the HParams tab.

        That tab keeps a run's first settings; later ones show as text only.
        """
        self.write_own(self.initial_iter, {SETTINGS_TAG: Settings(settings)})

    def write_own(self, step: int, values: Mapping[str, Any]) -> None:
        """Write to the run's own folder what belongs to no phase."""
        self._open(_OWN_FOLDER, self.initial_iter or None).write(step, values)

    def call_before_close(self, finish: Callable[[], None]) -> None:
        """A run also closes when this process resumes it elsewhere, so its user needs notice."""
        self._closing.callback(finish)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._closing.close()
        self._close_writers()  # a child process leaves the folder and the uploads to its parent

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()
        after_fork(self, Run._reset_lock)

    def _claim(self, model_dir: PathLike, name: str | None, continues: str | None) -> None:
        storage = self._storage = self._closing.enter_context(writing_to(model_dir))
        takes_newest = self.initial_iter > 0 and self._guesses_newest
        continued = run_to_continue(storage, name, continues, takes_newest)
        claim = claim_run(storage, LOGS, name, continued)
        self._closing.callback(claim.release)
        claim.on_takeover = storage.close_at_exit = self.close
        self.name, self.path = claim.name, storage.locate(f"{LOGS}/{claim.name}")

    def _open_phases(self) -> None:
        training, *others = self._open_resumed()
        if training is not None:
            training.lead([resume for resume in others if resume is not None])

    def _open_resumed(self) -> list[Resume | None]:
        """Open the phases, and supersede their points after `initial_iter`."""
        phases = [TRAIN, VALID]
        test_folder = f"{LOGS}/{self.name}/{TEST}"
        if self.initial_iter and self._storage is not None and self._storage.exists(test_folder):
            phases.append(TEST)
        first_stale_step = self.initial_iter + 1 if self.initial_iter else None
        writers = [self._open(phase, first_stale_step) for phase in phases]
        return [writer.resume if isinstance(writer, StoredWriter) else None for writer in writers]

    def _open(self, folder: str, first_stale_step: int | None = None) -> Writer:
        with self._lock:  # two threads must not give one folder two files
            if self.closed:
                raise ValueError(f"run {self.name} is closed")
            if folder not in self._writers:
                self._writers[folder] = self._new_writer(folder, first_stale_step)
            return self._writers[folder]

    def _new_writer(self, folder: str, first_stale_step: int | None) -> Writer:
        outputs = list(self._outputs.get(folder, ()))
        if self._storage is None:
            return Writer(None, outputs=outputs)
        if self._saves_images and folder != _OWN_FOLDER:
            outputs.append(ImageFolder(self._storage.local(f"{LOGS}/{self.name}/images/{folder}")))
        path = f"{LOGS}/{self.name}/{folder}".rstrip("/")
        return StoredWriter(
            self._storage, path, self._warnings, first_stale_step=first_stale_step, outputs=outputs
        )

    def _close_writers(self) -> None:
        self.closed = True
        with ExitStack() as closing:
            for writer in self._writers.values():
                closing.push(writer)

    def __getstate__(self) -> dict[str, Any]:
        """A copy writes to the same local folder. Outputs and uploads stay with the original."""
        local = self._storage and open_storage(self._storage.local(""))
        own: dict[str, Any] = {
            "_closing": ExitStack(),
            "_storage": local,
            "_outputs": {},
            "_lock": None,
        }
        return self.__dict__ | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._reset_lock()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FrameworkRun(Run):
    """For a framework, whose `initial_iter` is exact: no early point supersedes anything more.

    Its bridge says which run it continues. Without that, a new run goes on from `initial_iter`.
    """

    _guesses_newest = False

    def _open_phases(self) -> None:
        self._open_resumed()


class ScoredRun(Run):
    """Opened only to add results. It supersedes nothing, and opens a folder at its first use."""

    def _open_phases(self) -> None:
        pass


def checked_outputs(outputs: OutputsByPhase | None) -> dict[str, list[Output]]:
    if outputs is None:
        return {}
    if not isinstance(outputs, Mapping) or not outputs.keys() <= set(PHASES):
        raise ConfigError(f"outputs must map phases to lists; the phases are {', '.join(PHASES)}")
    return {
        phase: [listed] if hasattr(listed, "write") else list(listed)  # type: ignore[list-item]
        for phase, listed in outputs.items()
    }
