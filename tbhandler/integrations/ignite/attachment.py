"""Listening to an ignite trainer and its evaluators."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from ignite.engine import Engine, Events
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import PathLike
from tbhandler.common.trees import in_mappings_and_lists, leaves
from tbhandler.integrations.bridge import Bridge, guarded
from tbhandler.integrations.ignite.evaluations import Evaluations, holds_training_data
from tbhandler.integrations.ignite.training import Training
from tbhandler.integrations.names import spread
from tbhandler.integrations.notes import find_note, read_notes
from tbhandler.integrations.setup import make_setup
from tbhandler.integrations.torch_steps import fingerprint


def attach(
    trainer: Any,
    evaluator: Any = None,
    model_dir: PathLike | None = None,
    *,
    model: Any = None,
    optimizer: Any = None,
    **options: Any,
) -> Attachment:
    """Log the trainer's outputs and the evaluator's metrics. `options` are those of every bridge.

    `evaluator` may be a mapping from name to evaluator, and `optimizer` a list. Without `model`
    and `optimizer`, they are those that the trainer's iterations turn out to use.
    """
    evaluators = evaluator if isinstance(evaluator, Mapping) else {None: evaluator}
    evaluators = {name: each for name, each in evaluators.items() if each is not None}
    for each in (trainer, *evaluators.values()):
        if not isinstance(each, Engine):
            raise ConfigError(f"got a {type(each).__name__}; expected an ignite Engine")
    optimizers = [each for _, each in leaves(optimizer, in_mappings_and_lists) if each is not None]
    bridge = Bridge(make_setup(model_dir, **options))
    return Attachment(bridge, trainer, evaluators, model, optimizers)


class Attachment:
    """ignite tells no listener of an error, so `close` this to write a failed run's last steps.

    The trainer's next run does so too, and so does the end of the process.
    """

    def __init__(
        self,
        bridge: Bridge,
        trainer: Any,
        evaluators: Mapping[Any, Any],
        model: Any,
        optimizers: Iterable[Any],
    ) -> None:
        self.bridge = bridge
        self._trainer = trainer
        self._model = model
        self._optimizers = list(optimizers)
        self._evaluations = Evaluations(bridge)
        self._training: Training | None = None
        self._last_iteration: int | None = None
        self._closing = ExitStack()
        self._handles: list[Any] = []
        self._result_handles: dict[str | None, Any] = {}
        weakref.finalize(self, self._closing.close)
        trainer.add_event_handler(Events.STARTED, self._start)
        trainer.add_event_handler(Events.ITERATION_STARTED, self._begin_iteration)
        for name, evaluator in evaluators.items():
            evaluator.add_event_handler(Events.STARTED, self._await_results, name)

    def close(self) -> None:
        if self._training is not None:
            self._model = self._training.steps.model
            self._last_iteration = self._trainer.state.iteration
        self._training = None
        self._closing.close()

    def _start(self, trainer: Any) -> None:
        """These handlers are added last, so that they come after all of the user's."""
        self.close()
        for handle in self._handles:
            handle.remove()
        self._handles = [
            trainer.add_event_handler(Events.ITERATION_COMPLETED, self._take_iteration),
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._take_epoch),
            trainer.add_event_handler(Events.TERMINATE, self._take_epoch),
            trainer.add_event_handler(Events.COMPLETED, self._complete),
        ]

    @guarded
    def _begin_iteration(self, trainer: Any) -> None:
        self._evaluations.end_round()
        if self._training is None:  # only now, since a STARTED handler may load a checkpoint
            self._training = self._new_training(trainer)
        self._training.begin_iteration()

    def _new_training(self, trainer: Any) -> Training:
        training = Training(self.bridge, trainer.state, self._model, self._optimizers)
        self._closing.callback(training.close)
        self._closing.callback(self._evaluations.end_round)
        registers = [each.register_step_pre_hook for each in self._optimizers]
        for register in registers or [register_optimizer_step_pre_hook]:
            self._closing.enter_context(register(training.before_update))
        return training

    def _take_iteration(self, trainer: Any) -> None:
        training = self._training
        if training is not None and training.taken_iteration < trainer.state.iteration:
            if not self.bridge.is_training:
                training.open(self._last_iteration)
            training.take_iteration()

    def _take_epoch(self, trainer: Any) -> None:
        if self._training is not None:
            self._training.take_epoch()

    @guarded
    def _complete(self, trainer: Any) -> None:
        if self._training is not None and not self._has_other_weights():
            self._training.steps.summarise()  # if the last step came unforeseen
        self.close()

    def _has_other_weights(self) -> bool:
        """A handler at the end may have loaded the best checkpoint."""
        training = self._training
        return training is not None and training.fingerprint() != training.noted_weights

    def _await_results(self, evaluator: Any, name: str | None) -> None:
        """Last, since the user's handlers may add metrics."""
        if name in self._result_handles:
            self._result_handles.pop(name).remove()
        take = partial(self._take_results, name=name)
        self._result_handles[name] = evaluator.add_event_handler(Events.COMPLETED, take)

    @guarded
    def _take_results(self, evaluator: Any, name: str | None) -> None:
        bridge, trainer = self.bridge, self._trainer
        if trainer.last_event_name == Events.COMPLETED:
            self._complete(trainer)
        elif self._training is not None and self._training.has_untaken_iteration:
            self._take_iteration(trainer)
        step = bridge.step if bridge.is_training else self._open_for_results()
        is_training_data = holds_training_data(evaluator.state.dataloader, trainer.state.dataloader)
        self._evaluations.add(name, step, spread(evaluator.state.metrics), is_training_data)
        if self._training is not None:
            self._training.note()
        if not bridge.is_training:
            bridge.stop()

    def _open_for_results(self) -> int:
        """Returns the step of the weights that were scored, as far as that is known."""
        bridge, iteration = self.bridge, self._trainer.state.iteration
        note = None
        if self._model is not None:
            weights = fingerprint(self._model.parameters())
            note = find_note(bridge, read_notes(bridge), weights=weights)
        if (
            note is None and bridge.reference is None and iteration
        ):  # a resume that has yet to start
            note = find_note(bridge, read_notes(bridge), iteration=iteration)
        bridge.open_for_results(None if note is None else note["run"])
        return bridge.step if note is None else int(note["step"])
