"""A handler's lifetime: it serves one training of one sender."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import suppress
from typing import Any, TypeVar

from tbhandler import signals

_Self = TypeVar("_Self", bound="Handler")
# blinker's tables are not safe to change from two threads.
_wiring = threading.RLock()


class Handler:
    """A base for handlers. Override the `on_*` methods that you need.

    It binds to `app`, or else to the sender of the next GRAPH_CREATED, and hears no other. No
    variable needs to hold it. It closes at SESS_FINISHED, at its sender's second GRAPH_CREATED,
    and when its sender is gone.
    """

    signals: Any = signals

    def __init__(self, app: Any = None, **_unused: Any) -> None:
        self.closed = False
        self._has_started = False
        self._sender: Any = None
        self._connections: list[tuple[Any, Any]] = []
        self._finalizer: weakref.finalize | None = None
        self._pid = os.getpid()
        if app is None:
            self._connect(self.signals.GRAPH_CREATED, self._hear_graph_created)
        else:
            self._bind(app)

    def on_graph_created(self, app: Any) -> None:
        """The model exists."""

    def on_iter_started(self, app: Any, iter_msg: Any, **_: Any) -> None:
        """Ask for outputs."""

    def on_iter_finished(self, app: Any, iter_msg: Any, **_: Any) -> None:
        """Read them."""

    def on_close(self) -> None:
        """Let go of everything. Called once."""

    def close(self) -> None:
        with _wiring:
            if self.closed:
                return
            self.closed = True
            self._disconnect()
        if self._finalizer is not None:
            self._finalizer.detach()
        self._sender = None
        if os.getpid() == self._pid:  # a forked child must not finish its parent's work too
            self.on_close()

    def _bind(self, app: Any) -> None:
        self._connect(self.signals.GRAPH_CREATED, self._hear_graph_created, sender=app)
        self._connect(self.signals.ITER_STARTED, self.on_iter_started, sender=app)
        self._connect(self.signals.ITER_FINISHED, self.on_iter_finished, sender=app)
        self._connect(self.signals.SESS_FINISHED, self._hear_sess_finished, sender=app)
        # blinker knows a sender by its id, which must not pass to another object.
        self._sender = lambda: app
        with suppress(TypeError):
            self._finalizer = weakref.finalize(app, self.close)
            self._sender = weakref.ref(app)

    def _hear_graph_created(self, app: Any, **_: Any) -> None:
        with _wiring:
            if self._sender is None and not self.closed:
                self._disconnect()
                self._bind(app)
            elif self.closed or not self._is_sender(app):
                return  # another thread's sender came first
        if self._has_started:
            return self.close()
        self._has_started = True
        try:
            self.on_graph_created(app)
        except BaseException:
            self.close()
            raise

    def _is_sender(self, app: Any) -> bool:
        return app is self._sender() or (isinstance(app, str | int) and app == self._sender())

    def _hear_sess_finished(self, app: Any, **_: Any) -> None:
        self.close()

    def _connect(self, signal: Any, receiver: Any, **sender: Any) -> None:
        with _wiring:
            signal.connect(receiver, weak=False, **sender)
            self._connections.append((signal, receiver))

    def _disconnect(self) -> None:
        while self._connections:
            signal, receiver = self._connections.pop()
            signal.disconnect(receiver)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
