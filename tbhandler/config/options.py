"""Our engine's INI keys, declared once beside the handler's, and the starter file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tbhandler.common.errors import ConfigError, suggest
from tbhandler.common.paths import PathLike
from tbhandler.common.values import choice, names, one_line, rate, whole
from tbhandler.config.ini import Entry, Section
from tbhandler.handler.options import (
    SYSTEM,
    TENSORBOARD_KEYS,
    TRAINING,
    Key,
    LoggerOptions,
    keys_of,
)

APPLICATION = "APPLICATION"
SECTIONS = (SYSTEM, APPLICATION, TRAINING)
MIRRORED, MULTI_WORKER = "mirrored", "multi_worker"


@dataclass(frozen=True)
class Options(LoggerOptions):
    event_handler: tuple[str, ...] = Key(
        SYSTEM,
        names,
        ("checkpoint_saver", "console_logger", "tensorboard_logger"),
        "The handlers, by short name or dotted path, split by commas or lines.",
    ).field()
    strategy: str = Key(
        SYSTEM,
        choice("none", MIRRORED, MULTI_WORKER),
        "none",
        "none, mirrored (this machine's devices) or multi_worker (the cluster in TF_CONFIG).",
    ).field()
    name: str = Key(
        APPLICATION,
        one_line,
        "",
        "The application, by short name or dotted path. The section's other keys go to it.",
        starter="digits",
    ).field()
    starting_iter: int = Key(
        TRAINING,
        whole(-1),
        0,
        "0 starts a new run, k continues from that checkpoint, and -1 from the newest, if any.",
    ).field()
    init_from: str | None = Key(
        TRAINING,
        one_line,
        None,
        "A checkpoint, or a folder of them, whose weights a new run starts from.",
    ).field()
    max_iter: int = Key(
        TRAINING, whole(1), 1000, "The last step. It is always logged, validated and saved."
    ).field()
    lr: float = Key(TRAINING, rate, 0.001, "The learning rate, also after a resume.").field()
    batch_size: int = Key(TRAINING, whole(1), 32, "Examples in a step, over all replicas.").field()
    seed: int = Key(
        TRAINING, whole(0, 2**31 - 1), 0, "Seeds the weights and the input's order."
    ).field()
    validation_every_n: int = Key(
        TRAINING, whole(), 100, "Steps between validation rounds. 0 or less switches them off."
    ).field()
    validation_max_iter: int = Key(
        TRAINING, whole(0), 0, "The most batches in a validation round. 0 takes them all."
    ).field()
    save_every_n: int = Key(
        TRAINING, whole(), 500, "Steps between checkpoints. 0 or less saves only the last step."
    ).field()
    max_checkpoints: int = Key(
        TRAINING, whole(0), 100, "How many of a run's newest checkpoints stay. 0 keeps them all."
    ).field()


# In the order of the starter file and the docs.
KEYS = {name: key for name, key in keys_of(Options).items() if name not in TENSORBOARD_KEYS}
KEYS |= TENSORBOARD_KEYS


def given_options(sections: Mapping[str, Section]) -> dict[str, Any]:
    """The declared keys that a file sets, checked. An empty value means the default."""
    given = {}
    for section in SECTIONS:
        for name, entry in sections.get(section, {}).items():
            if name in KEYS and KEYS[name].section == section:
                if entry.text:
                    given[name] = entry.parse(KEYS[name].convert)
            elif section != APPLICATION:
                raise no_such_key(entry, section)
    return given


def no_such_key(entry: Entry, section: str) -> ConfigError:
    if entry.key in KEYS:
        hint = f"it belongs in [{KEYS[entry.key].section}]"
    else:
        hint = suggest(entry.key, (name for name, key in KEYS.items() if key.section == section))
    return entry.error(f"[{section}] has no key {entry.key}; {hint}")


def missing_key(path: PathLike, name: str) -> ConfigError:
    key = KEYS[name]
    return ConfigError(f"{path}: [{key.section}] needs a line like `{name} = {key.starter}`")


def default_text(name: str) -> str:
    """A key's default, as it would be typed."""
    default = KEYS[name].default
    if isinstance(default, tuple):
        return ", ".join(default)
    return "" if default is None else str(default).lower()


def starter_file() -> str:
    lines = ["# Train with: tbhandler train THIS_FILE", "# A key left out takes the value shown."]
    for section in SECTIONS:
        lines += ["", f"[{section}]"]
        for name, key in KEYS.items():
            if key.section == section:
                value = key.starter or default_text(name)
                lines += [f"# {key.about}", f"{name} = {value}".rstrip()]
    return "\n".join(lines) + "\n"
