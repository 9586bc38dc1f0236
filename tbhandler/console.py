"""The handler that shows a training's progress."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import Any

from tbhandler.errors import printable
from tbhandler.handler import DEFAULT_EVERY_N
from tbhandler.message import TRAIN, VALID
from tbhandler.ranks import detect_chief
from tbhandler.reporter import Reporter
from tbhandler.summaries.gather import gather

_MOST_VALUES_SHOWN = 6


class ConsoleLogger(Reporter):
    """A progress bar on a terminal. Elsewhere, plain lines at least `every_secs` apart.

    It reads values on the steps that TensorBoard does, so it adds no reads from a device.
    """

    def __init__(
        self,
        initial_iter: int = 0,
        max_iter: int | None = None,
        tensorboard_every_n: int = DEFAULT_EVERY_N,
        *,
        every_secs: float = 10.0,
        app: Any = None,
        is_chief: bool | None = None,
        **_unused: Any,
    ) -> None:
        self._initial_iter = initial_iter
        self._max_iter = max_iter
        self._every_secs = every_secs
        self._is_chief = detect_chief() if is_chief is None else is_chief
        self._bar: Any = None
        self._epoch: int | None = None
        self._latest: dict[str, str] = {}
        self._unprinted: dict[str, str] = {}
        self._print_at = {TRAIN: 0.0, VALID: 0.0}
        every_n = tensorboard_every_n if tensorboard_every_n > 0 else DEFAULT_EVERY_N
        super().__init__(app, initial_iter, every_n)

    def on_graph_created(self, app: Any) -> None:
        if self._is_chief and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                initial=self._initial_iter,
                total=self._max_iter,
                dynamic_ncols=True,
                unit="step",
                bar_format=self._max_iter and "{desc}{n}/{total} |{bar}| {remaining} left{postfix}",
            )

    def on_iter_finished(self, app: Any, iter_msg: Any, **_: Any) -> None:
        self._epoch = getattr(iter_msg, "epoch", None)
        super().on_iter_finished(app, iter_msg)
        if self._bar is not None and iter_msg.phase == TRAIN:
            self._bar.update(int(iter_msg.current_iter) - self._bar.n)

    def report(self, phase: str, step: int, values: Mapping[str, Any]) -> None:
        numbers = {tag: value for tag, value in gather(values).items() if type(value) is float}
        if not numbers or not self._is_chief:
            return
        tags = sorted(numbers, key=lambda tag: "loss" not in tag)[:_MOST_VALUES_SHOWN]
        shown = [f"{printable(tag)} {numbers[tag]:.4g}" for tag in tags]
        epoch = "" if self._epoch is None else f"epoch {self._epoch}"
        self._unprinted[phase] = f"{epoch}{epoch and ', '}step {step} {phase}: {', '.join(shown)}"
        if self._bar is not None:
            losses = ", ".join(shown[: sum("loss" in tag for tag in tags) or 1])
            self._latest[phase] = losses if phase == TRAIN else f"{phase} {losses}"
            self._bar.set_description(epoch, refresh=False)
            self._bar.set_postfix_str("; ".join(self._latest.values()), refresh=False)
        elif time.monotonic() >= self._print_at[phase]:
            self._print_at[phase] = time.monotonic() + self._every_secs
            print(self._unprinted.pop(phase), file=sys.stderr, flush=True)

    def on_close(self) -> None:
        super().on_close()
        if self._bar is not None:
            self._bar.close()
        for phase in sorted(self._unprinted):
            print(self._unprinted[phase], file=sys.stderr, flush=True)
