"""Each INI key, declared once. Parsing, checks, the starter file and the docs follow from it."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tbhandler.config.ini import Section
from tbhandler.config.values import boolean, choice, names, one_line, rate, run_name, whole
from tbhandler.errors import suggest
from tbhandler.handler import DEFAULT_EVERY_N

SYSTEM, APPLICATION, TRAINING = SECTIONS = ("SYSTEM", "APPLICATION", "TRAINING")
MIRRORED, MULTI_WORKER = "mirrored", "multi_worker"


def _key(
    section: str, convert: Callable[[str], Any], default: Any, about: str, starter: str = ""
) -> Any:
    """A key with a `starter` value has no default, and `tbhandler init` fills it in."""
    metadata = {"section": section, "convert": convert, "about": about, "starter": starter}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    model_dir: str = _key(
        SYSTEM,
        one_line,
        "",
        "Where logs and checkpoints go: a folder, or a URL such as s3://bucket/folder.",
        starter="runs/digits",
    )
    event_handler: tuple[str, ...] = _key(
        SYSTEM,
        names,
        ("checkpoint_saver", "console_logger", "tensorboard_logger"),
        "The handlers, by short name or dotted path, split by commas or lines.",
    )
    strategy: str = _key(
        SYSTEM,
        choice("none", MIRRORED, MULTI_WORKER),
        "none",
        "none, mirrored (this machine's devices) or multi_worker (the cluster in TF_CONFIG).",
    )
    name: str = _key(
        APPLICATION,
        one_line,
        "",
        "The application, by short name or dotted path. The section's other keys go to it.",
        starter="digits",
    )
    starting_iter: int = _key(
        TRAINING,
        whole(-1),
        0,
        "0 starts a new run, k continues from that checkpoint, and -1 from the newest, if any.",
    )
    init_from: str | None = _key(
        TRAINING,
        one_line,
        None,
        "A checkpoint, or a folder of them, whose weights a new run starts from.",
    )
    max_iter: int = _key(
        TRAINING, whole(1), 1000, "The last step. It is always logged, validated and saved."
    )
    lr: float = _key(TRAINING, rate, 0.001, "The learning rate, also after a resume.")
    batch_size: int = _key(TRAINING, whole(1), 32, "Examples in a step, over all replicas.")
    seed: int = _key(TRAINING, whole(0, 2**31 - 1), 0, "Seeds the weights and the input's order.")
    validation_every_n: int = _key(
        TRAINING, whole(), 100, "Steps between validation rounds. 0 or less switches them off."
    )
    validation_max_iter: int = _key(
        TRAINING, whole(0), 0, "The most batches in a validation round. 0 takes them all."
    )
    save_every_n: int = _key(
        TRAINING, whole(), 500, "Steps between checkpoints. 0 or less saves only the last step."
    )
    max_checkpoints: int = _key(
        TRAINING, whole(0), 100, "How many of a run's newest checkpoints stay. 0 keeps them all."
    )
    tensorboard_every_n: int = _key(
        TRAINING,
        whole(),
        DEFAULT_EVERY_N,
        "Steps between training points. 0 or less switches the handler off.",
    )
    tensorboard_heavy_every_n: int | None = _key(
        TRAINING,
        whole(),
        None,
        "Steps between histograms, images and text, if not the same. 0 or less writes none.",
    )
    tensorboard_run: str | None = _key(
        TRAINING, run_name, None, "A name for the run, in place of a number."
    )
    tensorboard_log_weights: bool = _key(
        TRAINING,
        boolean,
        False,
        "Write histograms of weights and gradients, and the gradient norm.",
    )
    tensorboard_log_graph: bool = _key(TRAINING, boolean, True, "Write the model's graph.")
    tensorboard_save_images: bool = _key(
        TRAINING, boolean, False, "Also save each Image and Grid as a PNG file in the run's folder."
    )
    tensorboard_launch: bool = _key(
        TRAINING, boolean, False, "Start TensorBoard on loopback for as long as the process lives."
    )


KEYS = {field.name: field for field in dataclasses.fields(Options)}


def given_options(sections: Mapping[str, Section]) -> dict[str, Any]:
    """The declared keys that a file sets, checked. An empty value means the default."""
    given = {}
    for name in SECTIONS:
        for key, entry in sections.get(name, {}).items():
            home = KEYS[key].metadata["section"] if key in KEYS else None
            if home == name:
                if entry.text:
                    given[key] = entry.parse(KEYS[key].metadata["convert"])
            elif name != APPLICATION:
                hint = f"it belongs in [{home}]" if home else _suggest_key(key, name)
                raise entry.error(f"[{name}] has no key {key}; {hint}")
    return given


def handler_options(sections: Mapping[str, Section]) -> dict[str, Any]:
    """The handler's keys in a file that may hold another program's too."""
    ours = [key for key in KEYS if key == "model_dir" or key.startswith("tensorboard_")]
    kept = {}
    for name, section in sections.items():
        kept[name] = Section(section.origin)
        for key, entry in section.items():
            if key.startswith("tensorboard") or difflib.get_close_matches(key, ours, cutoff=0.9):
                if name not in (SYSTEM, TRAINING):
                    raise entry.error(f"{key} is not read in [{name}]; see `tbhandler init`")
                kept[name][key] = entry
    return given_options(kept)


def _suggest_key(key: str, section: str) -> str:
    return suggest(key, (name for name, f in KEYS.items() if f.metadata["section"] == section))


def default_text(key: str) -> str:
    """A key's default, as it would be typed."""
    default = KEYS[key].default
    if isinstance(default, tuple):
        return ", ".join(default)
    return "" if default is None else str(default).lower()


def starter_file() -> str:
    lines = ["# Train with: tbhandler train THIS_FILE", "# A key left out takes the value shown."]
    for section in SECTIONS:
        lines += ["", f"[{section}]"]
        for key, field in KEYS.items():
            if field.metadata["section"] == section:
                value = field.metadata["starter"] or default_text(key)
                lines += [f"# {field.metadata['about']}", f"{key} = {value}".rstrip()]
    return "\n".join(lines) + "\n"
