"""A handler's lifetime: it serves one training of one sender."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from blinker import ANY, Signal

from tbhandler.common.forks import after_fork
from tbhandler.protocol.message import Message
from tbhandler.protocol.signals import signals_in

_Self = TypeVar("_Self", bound="Handler")
# blinker's tables are not safe to change from two threads.
_wiring = threading.RLock()


class Handler:
    """A base for handlers. Override the `on_*` methods that you need.

    It binds to `app`, or else to the sender of the next GRAPH_CREATED, and hears no other. No
    variable needs to hold it. It closes at SESS_FINISHED, at its sender's second GRAPH_CREATED,
    when its sender is gone, and when the process ends. `signals` holds an engine's own signals.
    """

    signals: object = None  # a subclass's default

    def __init__(self, app: Any = None, *, signals: object = None, **_unused: Any) -> None:
        self.closed = False
        self._has_started = False
        self._is_inherited = False
        self._sender: Callable[[], Any] | None = None
        self._connections: list[tuple[Signal, Callable[..., None]]] = []
        self._finalizer: weakref.finalize[..., Any] | None = None
        self._signals = signals_in(self.signals if signals is None else signals)
        if app is not None:
            self._bind(app)
        self._listen()
        after_fork(self, type(self)._after_fork)

    def on_graph_created(self, app: Any) -> None:
        """The model exists."""

    def on_iter_started(self, app: Any, iter_msg: Message, **_: Any) -> None:
        """Ask for outputs."""

    def on_iter_finished(self, app: Any, iter_msg: Message, **_: Any) -> None:
        """Read them."""

    def on_close(self) -> None:
        """Let go of everything. Called once."""

    def listen_to(self, signals: object) -> None:
        """Hear an engine's own signals, in place of those that it heard so far."""
        self._signals = signals_in(signals)
        self._listen()

    def close(self) -> None:
        with _wiring:
            if self.closed:
                return
            self.closed = True
            self._disconnect()
        if self._finalizer is not None:
            self._finalizer.detach()
        self._sender = None
        if not self._is_inherited:
            self.on_close()

    def _after_fork(self) -> None:
        """A forked child must not finish its parent's work too."""
        self._is_inherited = True

    def _bind(self, app: Any) -> None:
        try:
            self._sender = weakref.ref(app)
            self._finalizer = weakref.finalize(app, self.close)
        except TypeError:
            # blinker knows a sender by its id, which must not pass to another object.
            self._sender = lambda: app
            self._finalizer = weakref.finalize(self, self.close)  # so, when the process ends

    def _listen(self) -> None:
        with _wiring:
            self._disconnect()
            if self.closed:
                return
            signals = self._signals
            if self._sender is None:
                self._connect(signals.GRAPH_CREATED, self._hear_graph_created, ANY)
                self._connect(signals.ITER_STARTED, self._hear_unknown_sender, ANY)
                return
            app = self._sender()
            self._connect(signals.GRAPH_CREATED, self._hear_graph_created, app)
            self._connect(signals.ITER_STARTED, self.on_iter_started, app)
            self._connect(signals.ITER_FINISHED, self.on_iter_finished, app)
            if signals.SESS_FINISHED is not None:
                self._connect(signals.SESS_FINISHED, self._hear_sess_finished, app)

    def _hear_unknown_sender(self, app: Any, **_: Any) -> None:
        """An iteration has begun while this still waits for a GRAPH_CREATED."""

    def _hear_graph_created(self, app: Any, **_: Any) -> None:
        with _wiring:
            if self._sender is None and not self.closed:
                self._bind(app)
                self._listen()
            elif not self._is_sender(app):
                return  # another thread's sender came first
        if self._has_started:
            return self.close()
        self._is_inherited = False
        self._has_started = True
        try:
            self.on_graph_created(app)
        except BaseException:
            self.close()
            raise

    def _is_sender(self, app: Any) -> bool:
        if self._sender is None:
            return False
        return app is self._sender() or (isinstance(app, str | int) and app == self._sender())

    def _hear_sess_finished(self, app: Any, **_: Any) -> None:
        self.close()

    def _connect(self, signal: Signal, receiver: Callable[..., None], sender: Any) -> None:
        signal.connect(receiver, sender, weak=False)
        self._connections.append((signal, receiver))

    def _disconnect(self) -> None:
        while self._connections:
            signal, receiver = self._connections.pop()
            signal.disconnect(receiver)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
