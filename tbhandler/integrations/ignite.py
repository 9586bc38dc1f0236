"""The handler in ignite: `attach(trainer, evaluator, model_dir="out")`."""

from __future__ import annotations

import gc
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tbhandler.common.errors import require
from tbhandler.common.paths import PathLike
from tbhandler.integrations.bridge import Bridge, without_phase
from tbhandler.integrations.notes import read_notes, write_note
from tbhandler.integrations.setup import make_setup
from tbhandler.runs.phases import VALID

if not TYPE_CHECKING:
    require("ignite", "ignite")
from ignite.engine import Events
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from tbhandler.integrations.torch_step import TorchStep, numbers_in

_STATE_KEY = "tbhandler"


def attach(
    trainer: Any,
    evaluator: Any = None,
    model_dir: PathLike | None = None,
    *,
    model: Any = None,
    **options: Any,
) -> Bridge:
    """Log the trainer's outputs and the evaluator's metrics. `options` are those of every bridge.

    An engine has no model, so without `model` it is the largest that the first iteration calls.
    """
    return _Attachment(trainer, evaluator, model, Bridge(make_setup(model_dir, **options))).bridge


class _Attachment:
    def __init__(self, trainer: Any, evaluator: Any, model: Any, bridge: Bridge) -> None:
        self.bridge = bridge
        self._trainer = trainer
        self._model = model
        self._restored: Mapping[str, Any] = {}
        self._hooks: list[Any] = []
        self._step: Any = None
        self._iterating_thread: int | None = None
        self._counts_updates: bool | None = None
        self._has_updated = self._has_noted = False
        self._keep_in_checkpoints(trainer)
        # Ours go first, so that a step is written before a checkpoint or an evaluation follows it.
        self._add_first(Events.STARTED, self._start)
        self._add_first(Events.ITERATION_COMPLETED, self._finish_iteration)
        self._add_first(Events.EXCEPTION_RAISED, self._fail)
        trainer.add_event_handler(Events.ITERATION_STARTED, self._begin_iteration)
        if evaluator is not None:
            evaluator.add_event_handler(Events.COMPLETED, self._validate)

    def _add_first(self, event: Any, handler: Any) -> None:
        self._trainer.add_event_handler(event, handler)
        handlers = self._trainer._event_handlers[event]
        handlers.insert(0, handlers.pop())

    def _keep_in_checkpoints(self, trainer: Any) -> None:
        save, load = trainer.state_dict, trainer.load_state_dict

        def load_state_dict(state: Mapping[str, Any]) -> None:
            load(state)
            self._restored = state.get(_STATE_KEY, {})

        trainer.state_dict = lambda: save() | {_STATE_KEY: self._state()}
        trainer.load_state_dict = load_state_dict

    def _state(self) -> dict[str, Any]:
        iteration = self._trainer.state.iteration
        if self._restored.get("iteration") == iteration:
            return dict(self._restored)
        return {"iteration": iteration, "step": self.bridge.step, "run": self.bridge.reference}

    def _start(self, trainer: Any) -> None:
        """A run begins only at its first iteration, but an earlier one ends here."""
        self._stop(completed=False)

    def _begin_iteration(self, trainer: Any) -> None:
        if self.bridge.session is None:
            self._open(trainer)
        state = trainer.state
        last_iteration = state.max_iters or (state.max_epochs or 0) * (state.epoch_length or 0)
        self._step.begin(is_last=state.iteration == last_iteration)
        self._iterating_thread, self._has_updated = threading.get_ident(), False

    def _open(self, trainer: Any) -> None:
        """At the first iteration: a STARTED handler may still load a checkpoint."""
        done, known = trainer.state.iteration - 1, self._restored
        if known.get("iteration") != done:  # loaded before `attach`, so go by the run's own notes
            runs = read_notes(self.bridge) if done else {}
            notes = next(reversed(runs.values()), [])
            pace = notes[-1]["step"] / notes[-1]["iteration"] if notes else 1
            known = {"step": int(done * pace + 1e-6), "run": None}
        settings = {key: getattr(trainer.state, key) for key in ("max_epochs", "epoch_length")}
        session = self.bridge.start(known["step"], known["run"], settings)
        self._restored, self._has_noted = {}, False
        self._counts_updates = None
        self._step = TorchStep(self.bridge, session, self._model)
        self._hooks = [
            register_optimizer_step_pre_hook(self._before_update),
            trainer.add_event_handler(Events.COMPLETED, self._complete),  # after the user's own
        ]

    def _before_update(self, optimizer: Any, *_: Any) -> None:
        if self._iterating_thread == threading.get_ident():
            self._has_updated = True
            self._step.before_update(optimizer)

    def _finish_iteration(self, trainer: Any) -> None:
        self._iterating_thread = None
        self._step.after_batch()
        if self._counts_updates is None:
            self._counts_updates = self._has_updated or _has_optimizer(self._step.model)
        self._step.add_batch(_named(trainer.state.output))
        if self._has_updated or not self._counts_updates:
            self._step.finish(trainer.state.epoch)
            if not self._has_noted:
                self._has_noted = True
                write_note(self.bridge, iteration=trainer.state.iteration)

    def _validate(self, evaluator: Any) -> None:
        # One evaluator often serves the training data too, and that is no validation.
        if evaluator.state.dataloader is not self._trainer.state.dataloader:
            metrics = without_phase(numbers_in(evaluator.state.metrics))
            self.bridge.results(VALID, metrics, self._trainer.state.epoch)

    def _complete(self, trainer: Any) -> None:
        self._stop(completed=True)

    def _fail(self, trainer: Any, error: BaseException) -> None:
        self._stop(completed=False)
        if len(trainer._event_handlers[Events.EXCEPTION_RAISED]) == 1:
            raise error  # as ignite would, if we did not listen

    def _stop(self, *, completed: bool) -> None:
        if self.bridge.session is not None:
            self._restored = self._state()  # in case this engine is run again
            self._step.close(completed=completed)
        while self._hooks:
            self._hooks.pop().remove()
        self.bridge.stop()


def _named(output: Any) -> dict[str, Any]:
    if isinstance(output, Mapping):
        return without_phase(numbers_in(output))
    numbers = numbers_in(dict(enumerate(output if isinstance(output, tuple | list) else [output])))
    return {"loss" if len(numbers) == 1 else f"output/{i}": v for i, v in numbers.items()}


def _has_optimizer(model: Any) -> bool:
    """Tells an iteration that only accumulates from a training that uses no optimizer."""
    weights = set() if model is None else set(map(id, model.parameters()))
    optimizers = (o for o in gc.get_objects() if issubclass(type(o), Optimizer))
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return bool(weights) and any(id(w) in weights for group in groups for w in group["params"])
