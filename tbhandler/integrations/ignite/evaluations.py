"""Which folder an ignite evaluator's results belong in."""

from __future__ import annotations

from typing import Any

from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.names import phase_named_by
from tbhandler.runs.phases import TRAIN, VALID


class Evaluations:
    """A name says what an evaluator scores. Without one, only the data can tell.

    The trainer's own data is never validation. Other data is, if it is all that the evaluator's
    first round has. Else nothing says which is which, and each run gets a folder of its own.
    """

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._first_round: list[tuple[int, dict[str, Any]]] | None = []
        self._is_unclear = False
        self._step, self._runs_at_step = -1, 0

    def add(
        self, name: str | None, step: int, metrics: dict[str, Any], is_training_data: bool
    ) -> None:
        phase = phase_named_by(name or "") or (TRAIN if is_training_data else VALID)
        if name is not None:
            is_just_a_phase = phase_named_by(name) is not None and name.isalpha()
            metrics = metrics if is_just_a_phase else {f"{name}/{n}": v for n, v in metrics.items()}
        if name is not None or phase == TRAIN or not self._bridge.is_training:
            self._write(phase, step, metrics)
        elif self._first_round is not None:
            self._first_round.append((step, metrics))
        else:
            self._write_unnamed(step, metrics)

    def end_round(self) -> None:
        """The trainer goes on, or has ended."""
        if not self._first_round:
            return
        results, self._first_round = self._first_round, None
        self._is_unclear = len(results) > 1
        if self._is_unclear:
            self._bridge.warnings.once(
                "unnamed evaluations",
                "the evaluator scores several data sets, and nothing says which is validation, so "
                "they go to the folders evaluation_1, evaluation_2 and so on; give each an "
                'evaluator of its own, as in attach(trainer, {"validation": one, "test": other})',
            )
        for step, metrics in results:
            self._write_unnamed(step, metrics)

    def _write_unnamed(self, step: int, metrics: dict[str, Any]) -> None:
        if not self._is_unclear:
            return self._write(VALID, step, metrics)
        self._runs_at_step = self._runs_at_step + 1 if step == self._step else 1
        self._step = step
        self._bridge.log(f"evaluation_{self._runs_at_step}", step, metrics)

    def _write(self, phase: str, step: int, metrics: dict[str, Any]) -> None:
        self._bridge.log(phase, step, self._bridge.tags(phase, metrics), is_epoch=phase == TRAIN)


def holds_training_data(loader: Any, trainers_loader: Any) -> bool:
    """The same loader, or another that draws from the same examples."""
    if loader is None or trainers_loader is None:
        return False
    (source, indices), (trained_source, trained) = _examples(loader), _examples(trainers_loader)
    if source is not trained_source:
        return False
    return trained is None or indices is None or not set(indices).isdisjoint(trained)


def _examples(loader: Any) -> tuple[Any, list[int] | None]:
    """The data set under any `Subset`s, and the indices that are drawn, unless it is all."""
    source = getattr(loader, "dataset", loader)
    indices = getattr(getattr(loader, "sampler", None), "indices", None)
    while hasattr(source, "dataset") and hasattr(source, "indices"):
        indices = source.indices if indices is None else [source.indices[i] for i in indices]
        source = source.dataset
    return source, None if indices is None else list(map(int, indices))
