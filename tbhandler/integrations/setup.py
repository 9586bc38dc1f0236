"""The keywords that `LoopLogger` and every bridge take, checked once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tbhandler.common.errors import ConfigError, suggest
from tbhandler.common.paths import PathLike
from tbhandler.common.values import boolean, keyword
from tbhandler.config.any_engine import logger_keys, read_shared
from tbhandler.handler.options import PREFIX, TENSORBOARD_KEYS, LoggerOptions
from tbhandler.handler.recorder import open_run
from tbhandler.runs.run import OutputsByPhase, Run, checked_outputs
from tbhandler.storage import locate
from tbhandler.summaries.settings import Setting, Settings

SummaryFunctions = Mapping[str, Callable[[Any], Any]]
_DEFAULTS = LoggerOptions()
_EVERY_N = "tensorboard_every_n"
_OWN_KEYWORDS = ("ini", "settings", "summaries", "is_chief", "outputs")
_OTHER_LOGGERS_WORDS = {
    **dict.fromkeys(("name", "run_name", "version"), "tensorboard_run"),
    **dict.fromkeys(("log_dir", "logdir", "save_dir"), "model_dir"),
    "evaluators": "evaluator",
}


@dataclass(frozen=True)
class Setup:
    options: LoggerOptions
    settings: Mapping[str, Setting]
    summaries: SummaryFunctions
    is_chief: bool | None
    outputs: OutputsByPhase
    is_every_n_given: bool

    def with_options(self, **changes: Any) -> Setup:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))

    def open_run(
        self,
        initial_iter: int,
        continues: str | None,
        is_chief: bool | None = None,
        kind: type[Run] = Run,
    ) -> Run | None:
        """None if logging is off. `is_chief` is the framework's word, and the user's beats it."""
        if not self.options.is_on:
            return None
        is_chief = is_chief if self.is_chief is None else self.is_chief
        return open_run(self.options, initial_iter, continues, is_chief, self.outputs, kind)


def make_setup(
    model_dir: PathLike | None,
    defaults: LoggerOptions = _DEFAULTS,
    /,
    *,
    ini: PathLike | None = None,
    settings: object = None,
    summaries: SummaryFunctions | None = None,
    is_chief: bool | str | None = None,
    outputs: OutputsByPhase | None = None,
    **keywords: object,
) -> Setup:
    """The `tensorboard_*` keywords beat the `ini` file's keys, which beat the defaults."""
    for name in keywords:
        if name not in TENSORBOARD_KEYS:
            raise ConfigError(f"there is no option {name}; {_hint(name)}")
    in_file = {} if ini is None else logger_keys(read_shared(ini))
    folder = model_dir or in_file.get("model_dir")
    if not folder:
        raise ConfigError("give a model_dir, or an ini file that sets one in [SYSTEM]")
    in_file["model_dir"] = locate(folder)
    options = dataclasses.replace(defaults, **in_file)
    return Setup(
        options.with_keywords(keywords),
        _flat(settings),
        dict(summaries or {}),
        keyword("is_chief", is_chief, boolean, None),
        checked_outputs(outputs),
        _EVERY_N in in_file or keywords.get(_EVERY_N) not in (None, ""),
    )


def _flat(settings: object) -> dict[str, Setting]:
    try:
        return {} if settings is None else Settings(settings).flat()
    except TypeError as error:
        raise ConfigError(str(error)) from None


def _hint(name: str) -> str:
    if name in _OTHER_LOGGERS_WORDS:
        return f"did you mean {_OTHER_LOGGERS_WORDS[name]}?"
    if PREFIX + name in TENSORBOARD_KEYS:
        return f"did you mean {PREFIX}{name}?"
    return suggest(name, [*TENSORBOARD_KEYS, *_OWN_KEYWORDS])
