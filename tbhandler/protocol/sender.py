"""What a handler needs from the sender of the signals."""

from __future__ import annotations

from typing import Any, Protocol


class Collector(Protocol):
    def variables(self, collection: str, /) -> Any:
        """What to put in `ops_to_run` to ask for a collection. Only the sender looks inside."""


class Sender(Protocol):
    """An engine, or its application.

    One that hands all its values over needs no collector. It may also have a `graph` and
    `run_settings`, which are read at GRAPH_CREATED.
    """

    @property
    def outputs_collector(self) -> Collector: ...
