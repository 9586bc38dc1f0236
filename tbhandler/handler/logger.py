"""The handler that puts a training into TensorBoard."""

from __future__ import annotations

import difflib
from typing import Any

from tbhandler.common.errors import log
from tbhandler.common.paths import PathLike, hide_credentials
from tbhandler.common.values import boolean, initial_step, keyword
from tbhandler.common.warnings import Warnings
from tbhandler.handler.lifetime import Handler
from tbhandler.handler.options import (
    DEFAULT_EVERY_N,
    PREFIX,
    TENSORBOARD_KEYS,
    LoggerOptions,
    is_meant_for_us,
)
from tbhandler.handler.recorder import Recorder, open_run
from tbhandler.protocol.message import Message
from tbhandler.protocol.sender import Sender
from tbhandler.runs.run import OutputsByPhase, Run, checked_outputs
from tbhandler.storage import locate
from tbhandler.summaries.graphs.graph import default_graph


class TensorBoardLogger(Handler):
    """Writes a sender's summaries to `model_dir/logs/N/training`, `validation` and `test`.

    `initial_iter` is the last completed step: 0 starts a new run, and more continues one.
    `continues` says which, as does the `run_name` that an engine gives all its handlers.
    `outputs` maps a phase to more outputs for its writer. The `tensorboard_*` keywords are the
    INI file's keys. Any others are taken to be the engine's own, and are passed over.

        TensorBoardLogger(model_dir="out", initial_iter=0, tensorboard_every_n=20)
    """

    def __init__(
        self,
        model_dir: PathLike,
        initial_iter: int | str = 0,
        tensorboard_every_n: int | str = DEFAULT_EVERY_N,
        *,
        app: Any = None,
        signals: object = None,
        continues: str | None = None,
        run_name: str | None = None,
        is_chief: bool | str | None = None,
        outputs: OutputsByPhase | None = None,
        **_others: object,
    ) -> None:
        ours = _among_an_engines(_others) | {"tensorboard_every_n": tensorboard_every_n}
        self._options = LoggerOptions(locate(model_dir)).with_keywords(ours)
        self._initial_iter = initial_step(initial_iter)
        self._continues = run_name if continues is None else continues
        self._is_chief = keyword("is_chief", is_chief, boolean, None)
        self._outputs = checked_outputs(outputs)
        self._warnings = Warnings()
        self._recorder: Recorder | None = None
        super().__init__(app, signals=signals)
        if not self._options.is_on:
            self.close()

    @property
    def run(self) -> Run | None:
        """None until training begins."""
        return None if self._recorder is None else self._recorder.run

    def on_graph_created(self, app: Sender) -> None:
        run = open_run(
            self._options, self._initial_iter, self._continues, self._is_chief, self._outputs
        )
        self._recorder = Recorder(run, self._options, self._warnings)
        run.call_before_close(self.close)
        graph = getattr(app, "graph", None)
        self._recorder.write_graph(default_graph() if graph is None else graph)
        self._recorder.write_settings(getattr(app, "run_settings", None))
        self._recorder.launch_tensorboard()

    def on_iter_started(self, app: Sender, iter_msg: Message | None = None, **_: Any) -> None:
        if recorder := self._recorder or self._open_late(app):
            recorder.ask(app, iter_msg)

    def on_iter_finished(self, app: Sender, iter_msg: Message | None = None, **_: Any) -> None:
        if recorder := self._recorder or self._open_late(app):
            recorder.take(iter_msg)

    def on_close(self) -> None:
        if self._recorder is not None:
            self._recorder.close()

    def _open_late(self, app: Sender) -> Recorder | None:
        """For a handler that was given its `app` after GRAPH_CREATED, or with none to come."""
        self._has_started = True
        try:
            self.on_graph_created(app)
        except Exception as error:
            self._warnings.about(error)
        return self._recorder

    def _hear_unknown_sender(self, app: Any, **_: Any) -> None:
        self._warnings.once(
            "unknown sender",
            f"the iterations of a {type(app).__name__} are not logged to "
            f"{hide_credentials(self._options.model_dir)}, since the handler has heard no "
            "GRAPH_CREATED; send that first, or give the handler its sender as app=",
        )

    def _after_fork(self) -> None:
        """A child's recorder holds only what came in the child, so it may well finish."""


def _among_an_engines(keywords: dict[str, object]) -> dict[str, object]:
    """Those that are meant for this handler."""
    for name in keywords:
        ours = difflib.get_close_matches(name, ("initial_iter", "continues", "signals"), cutoff=0.9)
        if PREFIX + name in TENSORBOARD_KEYS and "_" in name:  # `run` or `launch` is anyone's word
            ours.append(PREFIX + name)
        if ours:
            log.warning("%s is passed over as the engine's own; ours is %s", name, ours[0])
    return {name: value for name, value in keywords.items() if is_meant_for_us(name)}
