"""The handler that shows a training's progress."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from tbhandler.common.errors import printable
from tbhandler.common.values import initial_step, keyword, number, whole
from tbhandler.handler.lifetime import Handler
from tbhandler.handler.options import DEFAULT_EVERY_N, LoggerOptions
from tbhandler.handler.points import Point
from tbhandler.handler.reporter import Reporter
from tbhandler.protocol.message import Message, complete
from tbhandler.protocol.sender import Sender
from tbhandler.runs.phases import PHASES, TRAIN
from tbhandler.runs.ranks import detect_chief
from tbhandler.summaries.gather import gather

_MOST_VALUES_SHOWN = 6
_DEFAULT_EVERY_SECS = 10.0


def console_interval(tensorboard_every_n: int) -> int:
    """Progress still shows when logging is switched off."""
    return tensorboard_every_n if tensorboard_every_n > 0 else DEFAULT_EVERY_N


class ConsoleLogger(Handler):
    """A progress bar on a terminal. Elsewhere, plain lines at least `every_secs` apart.

    It reads values on the steps that TensorBoard does, so no other step waits for a device.
    """

    def __init__(
        self,
        initial_iter: int | str = 0,
        max_iter: int | str | None = None,
        tensorboard_every_n: int | str = DEFAULT_EVERY_N,
        *,
        every_secs: float | str = _DEFAULT_EVERY_SECS,
        app: Any = None,
        signals: object = None,
        is_chief: bool | str | None = None,
    ) -> None:
        self._initial_iter = initial_step(initial_iter)
        self._max_iter = keyword("max_iter", max_iter, whole(), None)
        self._every_secs = keyword("every_secs", every_secs, number, _DEFAULT_EVERY_SECS)
        self._is_chief = detect_chief(is_chief)
        every_n = keyword("tensorboard_every_n", tensorboard_every_n, whole(), DEFAULT_EVERY_N)
        options = LoggerOptions(
            tensorboard_every_n=console_interval(every_n), tensorboard_heavy_every_n=0
        )
        self._reporter = Reporter(options, self._initial_iter, self)
        self._bar: Any = None
        self._epoch: int | None = None
        self._latest: dict[str, str] = {}
        self._unprinted: dict[str, str] = {}
        self._print_at: dict[str, float] = defaultdict(float)
        super().__init__(app, signals=signals)

    def on_graph_created(self, app: Sender) -> None:
        if self._is_chief and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                initial=self._initial_iter,
                total=self._max_iter,
                dynamic_ncols=True,
                unit="step",
                bar_format=self._max_iter and "{desc}{n}/{total} |{bar}| {remaining} left{postfix}",
            )

    def on_iter_started(self, app: Sender, iter_msg: Message | None = None, **_: Any) -> None:
        with suppress(Exception):  # a bad message is for the TensorBoard handler to report
            self._reporter.ask(app, complete(iter_msg))

    def on_iter_finished(self, app: Sender, iter_msg: Message | None = None, **_: Any) -> None:
        with suppress(Exception):
            message = complete(iter_msg)
            self._epoch = message.epoch
            self._reporter.take(message)
            if self._bar is not None and message.phase == TRAIN:
                self._bar.update(message.current_iter - self._bar.n)

    def on_close(self) -> None:
        self._reporter.finish()
        if self._bar is not None:
            self._bar.close()
        for phase in sorted(self._unprinted, key=PHASES.index):
            print(self._unprinted[phase], file=sys.stderr, flush=True)

    def put(self, phase: str, point: Point, may_repeat: bool = False) -> None:
        numbers = {t: value for t, value in gather(point.values).items() if type(value) is float}
        if not numbers or not self._is_chief:
            return
        tags = sorted(numbers, key=lambda tag: "loss" not in tag)[:_MOST_VALUES_SHOWN]
        shown = [f"{printable(tag)} {numbers[tag]:.4g}" for tag in tags]
        epoch = "" if self._epoch is None else f"epoch {self._epoch}"
        line = f"step {point.step} {phase}: {', '.join(shown)}"
        self._unprinted[phase] = f"{epoch}, {line}" if epoch else line
        if self._bar is not None:
            losses = ", ".join(shown[: sum("loss" in tag for tag in tags) or 1])
            self._latest[phase] = losses if phase == TRAIN else f"{phase} {losses}"
            self._bar.set_description(epoch, refresh=False)
            self._bar.set_postfix_str("; ".join(self._latest.values()), refresh=False)
        elif time.monotonic() >= self._print_at[phase]:
            self._print_at[phase] = time.monotonic() + self._every_secs
            print(self._unprinted.pop(phase), file=sys.stderr, flush=True)
