"""The `file_writer` of a `SummaryWriter`, through which some libraries write protobufs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tbhandler.events.values import HPARAMS, kind_of
from tbhandler.summaries.graphs.graph import Graph
from tbhandler.summaries.settings import EXPERIMENT_TAG, SESSION_TAG, Settings, stored_settings
from tbhandler.summaries.stored import unpack


class FileWriter:
    """`put` takes values, a step and a time. `owner` is the `SummaryWriter`."""

    def __init__(self, owner: Any, put: Callable[[Mapping[str, Any], Any, Any], None]) -> None:
        self._put = put
        self.get_logdir, self.flush, self.close = owner.get_logdir, owner.flush, owner.close

    def add_summary(self, summary: Any, global_step: Any = None, walltime: Any = None) -> None:
        values = dict(
            unpack(summary if isinstance(summary, bytes) else summary.SerializeToString())
        )
        values.pop(EXPERIMENT_TAG, None)  # which would hide later runs' columns
        if SESSION_TAG in values and kind_of(values[SESSION_TAG].value) == HPARAMS:
            values[SESSION_TAG] = Settings(
                stored_settings(values[SESSION_TAG].value), as_text=False
            )
        self._put(values, global_step, walltime)

    def add_event(self, event: Any, step: Any = None, walltime: Any = None) -> None:
        if event.graph_def:
            self._put({"graph": Graph(event.graph_def)}, None, walltime)
        self.add_summary(event.summary, event.step if step is None else step, walltime)

    def reopen(self) -> None:
        """The next write does that."""
