"""Where an application registers its summaries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tbhandler.common.errors import ConfigError, suggest
from tbhandler.protocol.message import (
    HEAVY_SUMMARIES,
    TF_SUMMARIES,
    WEIGHT_SUMMARIES,
    Message,
)


class OutputsCollector:
    """Sources of summaries, by collection and tag.

    A source is whatever the sender can evaluate: a graph-mode tensor or summary op, or a
    function for `compute` to call.

        collector.add("accuracy", lambda outputs: outputs["hits"].mean())
        collector.add("inputs", lambda outputs: Grid(outputs["x"]), HEAVY_SUMMARIES)
    """

    def __init__(self) -> None:
        self._sources: dict[str, dict[str, Any]] = {
            collection: {} for collection in (TF_SUMMARIES, HEAVY_SUMMARIES, WEIGHT_SUMMARIES)
        }
        self._phases: dict[tuple[str, str], str] = {}

    def add(
        self, tag: str, source: Any, collection: str = TF_SUMMARIES, *, phase: str | None = None
    ) -> None:
        """With `phase`, `compute` leaves the source out of every other phase."""
        if collection not in self._sources:
            hint = suggest(collection, self._sources)
            raise ConfigError(f"there is no collection {collection!r}; {hint}")
        if tag in self._sources[collection]:
            raise ConfigError(f"the summary {tag!r} is registered twice")
        self._sources[collection][tag] = source
        if phase is not None:
            self._phases[collection, tag] = phase

    def variables(self, collection: str = TF_SUMMARIES) -> dict[str, Any]:
        return dict(self._sources.get(collection, ()))

    def compute(self, message: Message, *args: Any) -> dict[str, dict[str, Any]]:
        """The output for what a message asks: each function among the sources is given `args`.

        A source that raises yields its exception, which the handler reports under its tag.
        """
        outputs: dict[str, dict[str, Any]] = {}
        for collection, sources in getattr(message, "ops_to_run", {}).items():
            values = outputs[collection] = {}
            for tag, source in sources.items() if isinstance(sources, Mapping) else ():
                if self._phases.get((collection, tag), message.phase) == message.phase:
                    values[tag] = evaluate(source, *args)
        return outputs


def evaluate(source: Any, *args: Any) -> Any:
    try:
        return source(*args) if callable(source) else source
    except Exception as error:
        return error
