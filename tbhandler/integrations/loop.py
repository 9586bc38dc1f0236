"""The handler in a hand-written loop, with any framework or none."""

from __future__ import annotations

import dataclasses
from contextlib import closing
from functools import partial
from typing import Any

from tbhandler.common.forks import after_fork
from tbhandler.common.paths import PathLike
from tbhandler.common.values import initial_step
from tbhandler.common.warnings import Warnings
from tbhandler.handler.options import LoggerOptions
from tbhandler.integrations.session import Session, Subject
from tbhandler.integrations.setup import make_setup
from tbhandler.protocol.message import Values
from tbhandler.runs.phases import TEST, VALID
from tbhandler.runs.ranks import detect_chief
from tbhandler.runs.run import ScoredRun
from tbhandler.summaries.weights import model_summaries

_DEFAULTS = LoggerOptions(tensorboard_log_weights=True)  # passing `weights=` is the request


class LoopLogger:
    """Logs a loop's results. `options` are those of every bridge, such as `tensorboard_every_n`.

    `initial_iter` is the last completed step, and `continues` the `reference` kept with it.
    A bad step or value gets one warning, and never raises. A child process may inherit or
    unpickle a logger, and logs to the same run.

        with LoopLogger("out") as log:
            for step in range(1, 1001):
                log.training(step, {"loss": train_step()})
    """

    def __init__(
        self,
        model_dir: PathLike | None = None,
        initial_iter: int | str = 0,
        *,
        continues: str | None = None,
        graph: Any = None,
        **options: Any,
    ) -> None:
        self._setup = setup = make_setup(model_dir, _DEFAULTS, **options)
        self.run = setup.open_run(initial_step(initial_iter), continues)
        self.reference = None if self.run is None else self.run.reference
        self._is_closed = False
        self._session: Session | None = Session(setup, self.run, Warnings())
        self._session.write_graph(graph)
        self._session.write_settings(setup.settings)
        self._session.launch_tensorboard()
        after_fork(self, LoopLogger._leave_session)

    def training(
        self, step: int, values: Values | None, *, weights: Any = None, gradients: Any = None
    ) -> None:
        """One step's results. Nothing is read from a device unless the step is due.

        `weights` is a model, or arrays in nested mappings or lists, as `gradients` are. A PyTorch
        model brings its own gradients, so call this before `zero_grad`.
        """
        session = self._session or self._join()
        session.step(step, {} if values is None else values, self._subject(weights, gradients))

    def epoch(
        self,
        step: int,
        values: Values | None,
        validation: Values | None = None,
        *,
        weights: Any = None,
        gradients: Any = None,
    ) -> None:
        """An epoch's results, which are always written. `step` may count epochs or steps."""
        session = self._session or self._join()
        session.epoch(step, {} if values is None else values, self._subject(weights, gradients))
        if validation is not None:
            session.results(VALID, step, validation)

    def validation(self, step: int, values: Values) -> None:
        """A validation round's final results, which are always written."""
        self._results(VALID, step, values)

    def test(self, step: int, values: Values) -> None:
        """The results on a test set, which are always written."""
        self._results(TEST, step, values)

    def close(self) -> None:
        """Write the steps since the last due one, and let go of the run."""
        session, self._session, self._is_closed = self._session, None, True
        if session is not None:
            session.close()

    def _subject(self, weights: Any, gradients: Any) -> Subject | None:
        if weights is None and gradients is None and not self._setup.summaries:
            return None
        return Subject(weights, partial(model_summaries, weights, gradients))

    def _results(self, phase: str, step: int, values: Values) -> None:
        if not self._is_closed:
            (self._session or self._join()).results(phase, step, values)
        elif self.run is not None:  # a test often comes just after the `with` block
            run = self._setup.open_run(0, self.reference, self.run.is_chief, ScoredRun)
            with closing(Session(self._setup, run, Warnings())) as session:
                session.results(phase, step, values)

    def _leave_session(self) -> None:
        """A session, with the steps that wait in it, stays with the process that began it."""
        if self._session is not None:
            self._session.abandon()
        self._session = None

    def _join(self) -> Session:
        """Begin a child process's own session. By now a job's workers know their ranks."""
        from multiprocessing import current_process, util

        if self._is_closed:
            raise ValueError("this LoopLogger is closed")
        setup, options = self._setup, self._setup.options
        if current_process().daemon and options.is_on:
            # A pool's or a data loader's worker is terminated in the end, so nothing may wait.
            heavy_n = options.tensorboard_heavy_every_n
            heavy_n = options.tensorboard_every_n if heavy_n is None else heavy_n
            setup = setup.with_options(tensorboard_every_n=1, tensorboard_heavy_every_n=heavy_n)
        run = self.run if detect_chief(setup.is_chief) else None
        self._session = Session(setup, run, Warnings())
        util.Finalize(self, self._session.close, exitpriority=0)  # a forked child runs no `atexit`
        return self._session

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {
            "_session": None,
            "_setup": dataclasses.replace(self._setup, outputs={}),
        }

    def __enter__(self) -> LoopLogger:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
