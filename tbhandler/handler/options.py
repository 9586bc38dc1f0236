"""The handler's options, declared once. Keywords, INI keys, checks and docs follow from here."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tbhandler.common.errors import ConfigError, suggest
from tbhandler.common.values import boolean, keyword, one_line, run_name, whole
from tbhandler.handler.schedule import Schedule

SYSTEM, TRAINING = "SYSTEM", "TRAINING"
PREFIX = "tensorboard_"
DEFAULT_EVERY_N = 20


class Key(NamedTuple):
    """An option in an INI file. One with a `starter` value is required, and has no default."""

    section: str
    convert: Callable[[str], Any]
    default: Any
    about: str
    starter: str = ""

    def field(self) -> Any:
        return dataclasses.field(default=self.default, metadata={"key": self})


def keys_of(options: type[LoggerOptions]) -> dict[str, Key]:
    return {field.name: field.metadata["key"] for field in dataclasses.fields(options)}


@dataclass(frozen=True)
class LoggerOptions:
    model_dir: str = Key(
        SYSTEM,
        one_line,
        "",
        "Where logs and checkpoints go: a folder, or a URL such as s3://bucket/folder.",
        starter="runs/digits",
    ).field()
    tensorboard_every_n: int = Key(
        TRAINING,
        whole(),
        DEFAULT_EVERY_N,
        "Steps between training points. 0 or less switches the handler off.",
    ).field()
    tensorboard_heavy_every_n: int | None = Key(
        TRAINING,
        whole(),
        None,
        "Steps between histograms, images and text, if not the same. 0 or less writes none.",
    ).field()
    tensorboard_run: str | None = Key(
        TRAINING, run_name, None, "A name for the run, in place of a number."
    ).field()
    tensorboard_log_weights: bool = Key(
        TRAINING,
        boolean,
        False,
        "Write histograms of weights and gradients, and the gradient norm.",
    ).field()
    tensorboard_log_graph: bool = Key(TRAINING, boolean, True, "Write the model's graph.").field()
    tensorboard_save_images: bool = Key(
        TRAINING, boolean, False, "Also save each Image and Grid as a PNG file in the run's folder."
    ).field()
    tensorboard_launch: bool = Key(
        TRAINING, boolean, False, "Start TensorBoard on loopback for as long as the process lives."
    ).field()

    @property
    def is_on(self) -> bool:
        return self.tensorboard_every_n > 0

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.tensorboard_every_n, self.tensorboard_heavy_every_n)

    def with_keywords(self, keywords: Mapping[str, object]) -> LoggerOptions:
        """Each is a `tensorboard_*` option, as its type or as the text of an INI file."""
        changes = {}
        for name, given in keywords.items():
            if name not in TENSORBOARD_KEYS:
                raise ConfigError(f"there is no option {name}; {suggest(name, TENSORBOARD_KEYS)}")
            convert = TENSORBOARD_KEYS[name].convert
            changes[name] = keyword(name, given, convert, getattr(self, name))
        return dataclasses.replace(self, **changes)


LOGGER_KEYS = keys_of(LoggerOptions)
TENSORBOARD_KEYS = {name: key for name, key in LOGGER_KEYS.items() if name.startswith(PREFIX)}


def is_meant_for_us(name: str) -> bool:
    """Among an engine's own keys: whether it is a `tensorboard_*` option, however misspelt."""
    name = name.lower()
    is_close = difflib.get_close_matches(name, TENSORBOARD_KEYS, cutoff=0.9)
    return name.startswith("tensorboard") or bool(is_close)
