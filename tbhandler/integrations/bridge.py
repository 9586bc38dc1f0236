"""What the bridges share: a session for each training, and for results before or after one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from tbhandler.common.warnings import Warnings
from tbhandler.handler.schedule import Due
from tbhandler.handler.window import SPEED_TAG
from tbhandler.integrations.names import Names
from tbhandler.integrations.session import Session, Subject, Weights
from tbhandler.integrations.setup import Setup
from tbhandler.protocol.message import Values
from tbhandler.runs.phases import OTHER_AXES, PHASES, TRAIN
from tbhandler.runs.run import FrameworkRun, Run, ScoredRun
from tbhandler.summaries.gather import flatten, gather

_Hook = TypeVar("_Hook", bound=Callable[..., None])


class Bridge:
    """Outlasts the sessions of one callback. `step` and `reference` are the latest training's.

    `kept_free` are the training tags that a name with an affix must not take.
    """

    def __init__(self, setup: Setup, kept_free: Collection[str] = ()) -> None:
        self.setup = self._given_setup = setup
        self.warnings = Warnings()
        self.session: Session | None = None
        self.is_training = False
        self.step = 0
        self.reference: str | None = None
        self._untrained_run: str | None = None  # one that so far has only results
        self._summarised_step = 0
        self.schedule = setup.options.schedule
        self._latest: dict[tuple[str, str], tuple[int, float]] = {}
        self._names = {phase: Names(phase) for phase in PHASES}
        self._names[TRAIN] = Names(TRAIN, {SPEED_TAG, "learning_rate", *kept_free})

    @property
    def run(self) -> Run | None:
        return None if self.session is None else self.session.run

    def configure(self, **options: Any) -> None:
        """Take these options from the framework, for the sessions to come."""
        self.setup = self._given_setup.with_options(**options)
        self.schedule = self.setup.options.schedule

    def start(self, step: int, continues: str | None, is_chief: bool | None = None) -> None:
        """Begin a training after `step`. From 0, it joins the run of any earlier results."""
        self.stop()
        continues = continues if step else self._untrained_run
        run = self.setup.open_run(step, continues, is_chief, FrameworkRun)
        self.session, self.is_training = Session(self.setup, run, self.warnings), True
        self.session.launch_tensorboard()
        self.step = self._summarised_step = step
        self.reference, self._untrained_run = None if run is None else run.reference, None

    def open_for_results(self, continues: str | None = None, is_chief: bool | None = None) -> None:
        """Unless a session is open: that run, else the latest training's, else a new one."""
        if self.session is None:
            known = continues or self.reference
            run = self.setup.open_run(0, known or self._untrained_run, is_chief, ScoredRun)
            self.session = Session(self.setup, run, self.warnings)
            if known is None and run is not None:
                self._untrained_run = run.name

    def stop(self) -> None:
        session, self.session, self.is_training, self._latest = self.session, None, False, {}
        if session is not None:
            session.close()

    def due(self, step: int, *, is_last: bool = False) -> Due:
        return self.schedule.due(self.step, step, is_last)

    def advance(self, step: int, values: Values, **marks: Any) -> None:
        """A step is complete. Its values, by tag, are thinned by N."""
        self.step = step
        if self.session is not None:
            self.session.step(step, values, **marks)

    def tags(self, phase: str, values: Values, aliases: Mapping[str, str] | None = None) -> Any:
        return self._names[phase].tags(flatten(values), aliases)

    def is_users(self, training_tag: str) -> bool:
        return training_tag in self._names[TRAIN].taken

    def log(self, folder: str, step: int, values: Values, *, is_epoch: bool = False) -> None:
        """Write all of these, by tag. A training may say the same again, which is written once."""
        news = gather(values)
        for tag, value in list(news.items()) if self.is_training else ():
            if type(value) is float and folder not in OTHER_AXES.values():
                if self._latest.get((folder, tag)) == (step, value) and not is_epoch:
                    del news[tag]
                self._latest[folder, tag] = (step, value)
        if self.session is not None and news:
            self.session.write(folder, step, news, is_epoch=is_epoch)

    def summarise(self, step: int, model: Any, weights: Weights) -> None:
        """The heavy summaries, once a step."""
        if self.session is not None and self.schedule.has_heavy and step != self._summarised_step:
            self._summarised_step = step
            self.session.summarise(step, Subject(model, weights))

    def write_graph(self, graph: Any) -> None:
        if self.session is not None:
            self.session.write_graph(graph)

    def write_settings(self, frameworks: Mapping[str, Any]) -> None:
        if self.session is not None:
            self.session.write_settings({**frameworks, **self.setup.settings})

    def __getstate__(self) -> dict[str, Any]:
        """Frameworks pickle their callbacks. A session stays with its process."""
        return self.__dict__ | {"session": None, "is_training": False}


def guarded(hook: _Hook) -> _Hook:
    """For a hook of something with a `bridge`: an error is reported, and goes no further."""

    @functools.wraps(hook)
    def guarded_hook(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            hook(self, *args, **kwargs)
        except Exception as error:
            self.bridge.warnings.about(error)

    return guarded_hook  # type: ignore[return-value]
