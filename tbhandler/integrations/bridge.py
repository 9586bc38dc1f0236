"""What the bridges share: a session for each training, and results from before or after one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tbhandler.common.warnings import Warnings
from tbhandler.integrations.session import Session
from tbhandler.integrations.setup import Setup
from tbhandler.protocol.message import Values

_PHASE = "train|training|val|valid|validation|eval|test"
_PHASE_AFFIX = re.compile(rf"^(?:{_PHASE})[_/](?=.)|(?<=.)[_/](?:{_PHASE})$")


class Bridge:
    """Outlasts the sessions of one callback, and remembers where the latest got to."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.session: Session | None = None
        self.step = 0
        self.reference: str | None = None
        self._is_chief: bool | None = None
        self._early_results: dict[str, Values] | None = {}  # None once a training has begun
        self._scored_steps: dict[str, int] = {}
        self._warnings = Warnings()

    def start(
        self,
        step: int,
        continues: str | None = None,
        settings: Mapping[str, Any] | None = None,
        is_chief: bool | None = None,
    ) -> Session:
        """Begin a training after `step`."""
        self.stop()
        run = self.setup.open_run(step, continues if step else None, is_chief)
        self.session = Session(
            self.setup, run, settings={**(settings or {}), **self.setup.settings}
        )
        self.step, self._is_chief, self._scored_steps = step, is_chief, {}
        self.reference = None if run is None else run.reference
        early_results, self._early_results = self._early_results or {}, None
        for phase, values in early_results.items() if not step else ():
            self.results(phase, values)
        return self.session

    def results(self, phase: str, values: Values, epoch: int | None = None) -> None:
        """A validation's or a test's, at the current step."""
        if self._early_results is not None:
            self._early_results[phase] = values
        elif self.session is not None:
            self.session.results(phase, self.step, values, epoch=epoch)
        elif self._scored_steps.get(phase) == self.step:
            self._warnings.once(
                phase, f"step {self.step} has its {phase} results, so later ones are left out"
            )
        elif self.step:
            run = self.setup.open_run(self.step, self.reference, self._is_chief)
            session = Session(self.setup, run)
            session.results(phase, self.step, values)
            session.close()
        self._scored_steps[phase] = self.step

    def stop(self) -> None:
        session, self.session = self.session, None
        if session is not None:
            session.close()


def without_phase(values: Mapping[str, Any]) -> dict[str, Any]:
    """`val_loss` and `train/loss` become `loss`, so that the curves overlay."""
    renamed: dict[str, Any] = {}
    for tag, value in values.items():
        bare = _PHASE_AFFIX.sub("", tag, count=1)
        renamed[tag if bare in values or bare in renamed else bare] = value
    return renamed
