"""The five signals. Each is sent as `SIGNAL.send(app, iter_msg=message)`.

They are in blinker's default namespace, so an engine can send them with no import of ours.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from blinker import NamedSignal, Namespace, Signal, default_namespace, signal

from tbhandler.common.errors import ConfigError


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


GRAPH_CREATED = signal("graph_created", "The model exists. `iter_msg` is None.")
SESS_STARTED = signal("session_started", "Training is about to begin. `iter_msg` is None.")
ITER_STARTED = signal("iteration_started", "Handlers add to `iter_msg.ops_to_run`.")
ITER_FINISHED = signal("iteration_finished", "`iter_msg.current_iter_output` is filled.")
SESS_FINISHED = default_namespace.setdefault(  # an engine may have made it first
    "session_finished", _ClosingSignal("session_finished", "Training is over. `iter_msg` is None.")
)


class Signals(NamedTuple):
    """The signals that a handler hears. An engine need not have the last one."""

    GRAPH_CREATED: Signal
    ITER_STARTED: Signal
    ITER_FINISHED: Signal
    SESS_FINISHED: Signal | None


_OURS = (GRAPH_CREATED, ITER_STARTED, ITER_FINISHED, SESS_FINISHED)
OUR_SIGNALS = Signals(*_OURS)


def signals_in(holder: object) -> Signals:
    """An engine's own signals, from a module, an object, a mapping or a blinker namespace."""
    if holder is None:
        return OUR_SIGNALS
    if isinstance(holder, Namespace):
        holder = {ours.name: holder.signal(ours.name) for ours in _OURS}
    found: dict[str, Any] = {}
    for constant, ours in zip(Signals._fields, _OURS, strict=True):
        found[constant] = _find(holder, (constant, constant.lower(), ours.name))
        if found[constant] is None and ours is not SESS_FINISHED:
            raise ConfigError(
                f"signals has no blinker signal under {constant} or {ours.name}; expected a "
                "module, an object or a mapping with GRAPH_CREATED, ITER_STARTED and ITER_FINISHED"
            )
    return Signals(**found)


def _find(holder: object, names: tuple[str, ...]) -> Signal | None:
    for name in names:
        value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
        if isinstance(value, Signal):
            return value
    return None
