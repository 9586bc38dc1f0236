"""From the logs of Keras's batches to steps. They may come from a thread pool, in any order."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tbhandler.integrations.bridge import Bridge, guarded
from tbhandler.integrations.names import spread
from tbhandler.runs.phases import TRAIN


@dataclass
class Coming:
    """A call of the train function that completes a step. `values` are ours, such as the rate."""

    step: int
    epoch: int
    values: dict[str, Any]
    is_urgent: bool
    logs: Mapping[str, Any] | None = None


class Steps:
    """The latest step is held back unless it is urgent, since it may be its epoch's last."""

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.calls = 0  # of the train function, that have run in this epoch
        self._lock = threading.RLock()
        self._coming: dict[int, Coming] = {}  # by the call's number in its epoch
        self._held: Coming | None = None
        self._sent: dict[str, Any] = {}

    def expect(self, call: int, coming: Coming) -> None:
        with self._lock:
            self._coming[call] = coming

    def arrive(self, call: int, logs: Mapping[str, Any]) -> None:
        with self._lock:
            self.calls = max(self.calls, call + 1)
            if call in self._coming:
                self._coming[call].logs = dict(logs)
            while self._coming and next(iter(self._coming.values())).logs is not None:
                self.flush()
                self._held = self._coming.pop(next(iter(self._coming)))
                if self._held.is_urgent:
                    self.flush()

    def end_epoch(self, step: int, logs: Mapping[str, Any], *, is_last: bool) -> None:
        """An epoch's figures are those of its last step, and are written whatever N is."""
        with self._lock:
            self.forget_epoch()
            if self._held is not None and step > self.bridge.step:
                if step < self._held.step:
                    self._held.values = {}  # read for batches that never came
                self._held.step, self._held.logs = step, {**(self._held.logs or {}), **logs}
                self.flush(ends_epoch=True, is_last=is_last)
            else:
                self._held = None
                self.add_to_last(logs)

    def forget_epoch(self) -> None:
        self.calls = 0
        self._coming.clear()  # Keras begins one more call where it finds the data's end

    def add_to_last(self, logs: Mapping[str, Any]) -> None:
        values = self.bridge.tags(TRAIN, spread(logs))
        news = {tag: value for tag, value in values.items() if not self._was_sent(tag, value)}
        self.bridge.log(TRAIN, self.bridge.step, news)

    @guarded
    def flush(self, **marks: bool) -> None:
        with self._lock:
            held, self._held = self._held, None
            run = self.bridge.run
            if held is not None and not (run and run.closed):
                self._sent = held.values | self.bridge.tags(TRAIN, spread(held.logs or {}))
                self.bridge.advance(held.step, self._sent, epoch=held.epoch, **marks)

    def __reduce__(self) -> tuple[type, tuple[Bridge]]:
        """Tuners copy their callbacks."""
        return Steps, (self.bridge,)

    def _was_sent(self, tag: str, value: Any) -> bool:
        sent = self._sent.get(tag)
        return isinstance(sent, float) and isinstance(value, float) and repr(sent) == repr(value)
