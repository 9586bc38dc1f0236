"""One run of an ignite trainer: from its iterations to steps."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from tbhandler.integrations.bridge import Bridge, guarded
from tbhandler.integrations.names import spread
from tbhandler.integrations.notes import (
    Note,
    find_note,
    guess_run,
    read_notes,
    shapes_of,
    write_note,
)
from tbhandler.integrations.torch_steps import TorchSteps, fingerprint, weights_of
from tbhandler.runs.phases import TRAIN
from tbhandler.tensors.transfer import is_device_scalar, snapshot


class Training:
    """An iteration in which an optimizer steps is a step. With no optimizer, each one is.

    The run opens after the first iteration, since only that shows a model that was not given.
    """

    def __init__(self, bridge: Bridge, state: Any, model: Any, optimizers: list[Any]) -> None:
        self.bridge = bridge
        self.steps = TorchSteps(bridge, model)
        for optimizer in optimizers:
            self.steps.note_rates(optimizer)
        self.taken_iteration = self._done_at_start = state.iteration - 1
        self.noted_weights = ""
        self._state = state
        self._has_optimizer = bool(optimizers)
        self._has_updated = False
        self._thread: int | None = None  # of the iteration that is under way
        self._first_optimizer: Any = None
        self._weights_at_start: str | None = None
        self._waiting_weights: str | None = None
        self._outputs: list[dict[str, Any]] = []
        self._metrics: dict[str, Any] = {}
        self._hooks = ExitStack()

    def begin_iteration(self) -> None:
        state = self._state
        of_epochs = (state.max_epochs or 0) * (state.epoch_length or 0)
        last = getattr(state, "max_iters", None) or of_epochs  # not in every version
        self.steps.begin(is_last=state.iteration == last)
        self._thread, self._has_updated = threading.get_ident(), False

    @guarded
    def before_update(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._thread != threading.get_ident():
            return
        if self._first_optimizer is None:
            self._first_optimizer = optimizer
            self._look_before_first_update()
            self._hooks.enter_context(optimizer.register_state_dict_pre_hook(self.note))
        self._has_updated = self._has_optimizer = True
        self.steps.note_rates(optimizer)
        if any(map(callable, (*args[1:], *kwargs.values()))):  # a closure, which has yet to run
            self.steps.call_inside(optimizer, after=self.steps.keep_gradients)
        else:
            self.steps.keep_unscaled_gradients(optimizer)

    def open(self, own_last_iteration: int | None) -> None:
        """In the run that these weights came from, or else one that they fit."""
        self._look_before_first_update()
        bridge, done = self.bridge, self._done_at_start
        step, continues = 0, None
        if done and done == own_last_iteration:
            step, continues = bridge.step, bridge.reference
        elif done:
            runs = read_notes(bridge)
            note = find_note(bridge, runs, iteration=done, weights=self._weights_at_start)
            shapes = shapes_of(self._weights())
            continues = note["run"] if note else guess_run(bridge, runs, shapes, self._start_in)
            step = note["step"] if note else self._start_in(runs.get(continues or "", []))[0]
        bridge.start(step, continues)
        bridge.write_settings({k: getattr(self._state, k) for k in ("max_epochs", "epoch_length")})

    @guarded
    def take_iteration(self) -> None:
        self._thread, self.taken_iteration = None, self._state.iteration
        self._outputs.append(_numbers_in(self._state.output, self._state.metrics))
        if self._has_updated:
            outputs, self._outputs = self._outputs, []
            self._finish_step(_mean(outputs))
        elif not self._has_optimizer and not self._is_accumulating():
            self._finish_each_iteration()

    @guarded
    def take_epoch(self) -> None:
        if results := self._new_metrics():
            self.bridge.log(
                TRAIN, self.bridge.step, self.bridge.tags(TRAIN, results), is_epoch=True
            )
        self.note()

    @guarded
    def note(self, *_: Any) -> None:
        """Wherever a checkpoint may follow: an epoch, an evaluation, or saving an optimizer."""
        if self.bridge.is_training and self.bridge.step:
            self.noted_weights = self.fingerprint()
            facts = {"iteration": self._state.iteration, "weights": self.noted_weights}
            facts["shapes"] = shapes_of(self._weights())
            is_untaken_step = self._has_updated and self.has_untaken_iteration
            write_note(self.bridge, self.bridge.step + is_untaken_step, **facts)

    @property
    def has_untaken_iteration(self) -> bool:
        """Our handler comes last, after those that compute the trainer's metrics."""
        return self.taken_iteration < self._state.iteration and self._state.output is not None

    @guarded
    def close(self) -> None:
        try:
            if self.bridge.is_training and self.has_untaken_iteration:
                self.take_iteration()
            if self.bridge.is_training and not self._has_optimizer:
                self._finish_each_iteration()
        finally:
            self._thread = None
            self._hooks.close()
            self.steps.close()
            self.bridge.stop()

    def fingerprint(self) -> str:
        return fingerprint(self._weights())

    def _weights(self) -> list[Any]:
        if self.steps.model is not None:
            return list(self.steps.model.parameters())
        return weights_of(self._first_optimizer) if self._first_optimizer else []

    def _start_in(self, notes: list[Note]) -> tuple[int, bool]:
        """By the pace of the nearest note, and whether that is of this very iteration."""
        done = self._done_at_start
        paced = [note for note in notes if note.get("iteration")]
        if not paced:
            return done, False
        nearest = min(paced, key=lambda note: abs(note["iteration"] - done))
        is_same_iteration = nearest["iteration"] == done and bool(nearest.get("weights"))
        return done * nearest["step"] // nearest["iteration"], is_same_iteration

    def _look_before_first_update(self) -> None:
        if self._weights_at_start is None:
            self.steps.stop_watching()
            self._weights_at_start = self.fingerprint()

    def _is_accumulating(self) -> bool:
        """Before any optimizer has stepped: there are gradients, yet the weights stay the same."""
        weights = () if self.steps.model is None else self.steps.model.parameters()
        if not any(weight.grad is not None for weight in weights):
            return False
        self._waiting_weights = self._waiting_weights or self.fingerprint()
        return self._waiting_weights == self.fingerprint()

    def _finish_each_iteration(self) -> None:
        outputs, self._outputs = self._outputs, []
        for output in outputs:
            self._finish_step(output)

    def _finish_step(self, output: dict[str, Any]) -> None:
        metrics = self._new_metrics()
        named = {f"metrics/{name}" if name in output else name: v for name, v in metrics.items()}
        values = self.bridge.tags(TRAIN, output | named)
        is_first = self.steps.is_first
        self.steps.finish(self.bridge.step + 1, values, self._state.epoch)
        if is_first:
            self.note()

    def _new_metrics(self) -> dict[str, Any]:
        """The trainer's own, such as a running average, that were computed since the last look."""
        before, self._metrics = self._metrics, dict(self._state.metrics)
        return spread({n: v for n, v in self._metrics.items() if v is not before.get(n)})


def _numbers_in(output: Any, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The single numbers among an iteration's outputs, which may hold predictions too."""
    if not isinstance(output, Mapping):
        listed = output if isinstance(output, tuple | list) else [output]
        numbers = _numbers_in(dict(enumerate(listed)), {})
        if len(numbers) == 1:
            return {"output" if "loss" in metrics else "loss": numbers.popitem()[1]}
        return {f"output/{index}": number for index, number in numbers.items()}
    numbers = {}
    for name, value in output.items():
        if isinstance(value, Mapping):
            numbers |= {f"{name}/{key}": each for key, each in _numbers_in(value, {}).items()}
        elif isinstance(value, int | float) or getattr(value, "shape", None) == ():
            numbers[str(name)] = value
    return numbers


def _mean(outputs: list[dict[str, Any]]) -> dict[str, Any]:
    """Over the iterations that a step accumulates. A tensor stays on its device."""
    if len(outputs) == 1:
        return outputs[0]
    by_name = defaultdict(list)
    for output in outputs:
        for name, value in output.items():
            by_name[name].append(snapshot(value) if is_device_scalar(value) else value)
    return {name: sum(values) / len(values) for name, values in by_name.items()}
