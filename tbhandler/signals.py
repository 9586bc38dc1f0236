"""The five signals. Each is sent as `SIGNAL.send(app, iter_msg=message)`."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from blinker import NamedSignal


class _ClosingSignal(NamedSignal):
    """Reaches every receiver before it raises, so that one's failure leaves no other open."""

    def send(self, sender: Any = None, /, **kwargs: Any) -> list[tuple[Any, Any]]:
        results: list[tuple[Any, Any]] = []

        def call(receiver: Any) -> None:
            results.append((receiver, receiver(sender, **kwargs)))

        with ExitStack() as calls:
            for receiver in [] if self.is_muted else self.receivers_for(sender):
                calls.callback(call, receiver)
        return results


GRAPH_CREATED = NamedSignal("graph_created", "The model exists. `iter_msg` is None.")
SESS_STARTED = NamedSignal("session_started", "Training is about to begin. `iter_msg` is None.")
ITER_STARTED = NamedSignal("iteration_started", "Handlers add to `iter_msg.ops_to_run`.")
ITER_FINISHED = NamedSignal("iteration_finished", "`iter_msg.current_iter_output` is filled.")
SESS_FINISHED = _ClosingSignal("session_finished", "Training is over. `iter_msg` is None.")
