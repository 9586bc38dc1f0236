"""The handler that puts a training into TensorBoard."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from tbhandler.cadence import as_interval
from tbhandler.errors import ConfigError, SummaryError, TbHandlerError, suggest
from tbhandler.folders import LOGS, check_run_name
from tbhandler.message import HEAVY_SUMMARIES, TRAIN, VALID, WEIGHT_SUMMARIES
from tbhandler.outputs import Output
from tbhandler.paths import PathLike
from tbhandler.reporter import Reporter
from tbhandler.runs import Run
from tbhandler.steps import as_initial_iter
from tbhandler.storage import Storage, locate
from tbhandler.summaries.graph import default_graph
from tbhandler.viewer import launch_tensorboard

DEFAULT_EVERY_N = 20


class TensorBoardLogger(Reporter):
    """Writes a sender's summaries to `model_dir/logs/N/training` and `.../validation`.

    `initial_iter` is the last completed step: 0 starts a new run, and more continues one.
    `run_name` says which, where the engine knows. The `tensorboard_*` options are those of the
    INI file. `outputs` maps a phase to more outputs for its writer.

        TensorBoardLogger(model_dir="out", initial_iter=0, tensorboard_every_n=20)
    """

    def __init__(
        self,
        model_dir: PathLike,
        initial_iter: int = 0,
        tensorboard_every_n: int = DEFAULT_EVERY_N,
        *,
        tensorboard_heavy_every_n: int | None = None,
        tensorboard_run: str | None = None,
        tensorboard_log_weights: bool = False,
        tensorboard_log_graph: bool = True,
        tensorboard_save_images: bool = False,
        tensorboard_launch: bool = False,
        app: Any = None,
        is_chief: bool | None = None,
        run_name: str | None = None,
        outputs: Mapping[str, Iterable[Output]] | None = None,
        storage: Storage | None = None,
        **_unused: Any,
    ) -> None:
        check_option_names(name for name in _unused if name.startswith("tensorboard"))
        every_n = as_interval("tensorboard_every_n", tensorboard_every_n)
        heavy_every_n = tensorboard_heavy_every_n
        if heavy_every_n is not None:
            heavy_every_n = as_interval("tensorboard_heavy_every_n", heavy_every_n)
        self.run: Run | None = None
        self._run_options: dict[str, Any] = {
            "model_dir": locate(model_dir),
            "initial_iter": as_initial_iter(initial_iter),
            "name": check_run_name(tensorboard_run),
            "continues": run_name,
            "is_chief": is_chief,
            "save_images": tensorboard_save_images,
            "outputs": outputs,
            "storage": storage,
        }
        self._log_graph = tensorboard_log_graph
        self._late_graph: Any = None
        self._launch = tensorboard_launch
        self._written: dict[str, tuple[int, tuple[str, ...]]] = {}
        weights = (WEIGHT_SUMMARIES,) if tensorboard_log_weights else ()
        heavy = {TRAIN: (HEAVY_SUMMARIES, *weights), VALID: (HEAVY_SUMMARIES,)}
        super().__init__(app, self._run_options["initial_iter"], every_n, heavy_every_n, heavy)
        if every_n <= 0:
            self.close()

    def on_graph_created(self, app: Any) -> None:
        run = self._open()
        graph = getattr(app, "graph", None)
        graph = default_graph() if graph is None else graph
        if self._log_graph and graph is not None:
            try:
                run.write_graph(graph)
            except SummaryError:  # a tf.function or a Keras model may need its first batch
                self._late_graph = graph
        if (settings := getattr(app, "run_settings", None)) is not None:
            self._try(run.write_config, settings)
        if self._launch and run.is_chief:
            try:
                launch_tensorboard(f"{self._run_options['model_dir'].rstrip('/')}/{LOGS}")
            except TbHandlerError as error:
                self.warn_once("launch", str(error))

    def write_graph(self, graph: Any) -> None:
        """For a sender whose graph is known only after GRAPH_CREATED."""
        if self.run is not None and self._log_graph and graph is not None:
            self._try(self.run.write_graph, graph)

    def report(self, phase: str, step: int, values: Mapping[str, Any]) -> None:
        run = self.run or self._open()
        if self._late_graph is not None:
            self.write_graph(self._late_graph)
            self._late_graph = None
        last_step, tags = self._written.get(phase, (None, ()))
        if step == last_step:  # a step that stalls still gets one point
            values = {tag: value for tag, value in values.items() if tag not in tags}
            self._written[phase] = (step, (*tags, *values))
        else:
            self._written[phase] = (step, tuple(values))
        self._try((run.training if phase == TRAIN else run.validation).write, step, values)

    def on_close(self) -> None:
        try:
            super().on_close()
        finally:
            if self.run is not None:
                self.run.close()

    def _open(self) -> Run:
        self._has_started = True
        self.run = Run(**self._run_options, on_takeover=self.close)
        return self.run

    def _try(self, write: Any, *args: Any) -> None:
        try:
            write(*args)
        except SummaryError as error:
            for tag, why in error.problems.items():
                self.warn_once(f"tag {tag}", str(SummaryError({tag: why})))


def check_option_names(names: Iterable[str]) -> None:
    """Raise for a name that is no option of the handler, which would else be ignored."""
    known = inspect.signature(TensorBoardLogger).parameters.keys() - {"_unused"}
    for name in names:
        if name not in known:
            raise ConfigError(f"there is no option {name}; {suggest(name, known)}")
