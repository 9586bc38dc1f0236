"""Our part of an INI file that belongs to another engine."""

from __future__ import annotations

import difflib
import re
from collections.abc import Container, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from tbhandler.common.paths import PathLike
from tbhandler.common.values import initial_step
from tbhandler.config.handlers import COMMON_KEYWORDS, build_handlers, load_handler, sections_of
from tbhandler.config.ini import Entry, Section, read_ini
from tbhandler.config.options import KEYS, missing_key, no_such_key
from tbhandler.config.plugins import import_beside, named_parameters
from tbhandler.handler.lifetime import Handler
from tbhandler.handler.options import (
    LOGGER_KEYS,
    SYSTEM,
    TENSORBOARD_KEYS,
    TRAINING,
    is_meant_for_us,
)
from tbhandler.protocol.signals import signals_in
from tbhandler.runs.ranks import detect_chief

_HANDLERS_KEY = "event_handler"
_SYSTEM_KEYS = ("model_dir", _HANDLERS_KEY)
_DEFAULT_HANDLERS = ("tensorboard_logger",)
_INTERPOLATION = re.compile(r"%\(\w+\)s|\$\{[^}]+\}|\$[A-Z_]{2,}")


def handlers_from_ini(
    path: PathLike,
    app: Any = None,
    initial_iter: int | str = 0,
    signals: object = None,
    *,
    continues: str | None = None,
) -> list[Any]:
    """Build the handlers that `[SYSTEM] event_handler` lists, or else `tensorboard_logger`.

    The file may hold the engine's own sections and keys. `app` is the sender, if it exists yet.
    `initial_iter` is the last completed step, and `continues` the `run.reference` kept with it.
    `signals` holds the engine's own signals. A mistake in the file raises ConfigError.

        handlers_from_ini("job.ini", app=engine)
    """
    names, origin = _listed(read_shared(path), path)
    own_sections = [section for name in names for section in sections_of(name)]
    sections = read_shared(path, own_sections)
    given = logger_keys(sections, own_sections)
    keys = _engine_keys(sections) | {name: key.default for name, key in TENSORBOARD_KEYS.items()}
    keys |= given
    import_beside(path)
    offered = {*keys, *LOGGER_KEYS, *COMMON_KEYWORDS}
    listed = [load_handler(name, origin, sections, path, offered) for name in names]
    for each in listed:
        if "model_dir" in named_parameters(each.make) and "model_dir" not in given | each.keywords:
            raise missing_key(path, "model_dir")
    keys |= {
        "app": app,
        "signals": signals_in(signals),
        "initial_iter": initial_step(initial_iter),
        "is_chief": detect_chief(),
        "run_name": continues,
    }
    with ExitStack() as closing_on_failure:
        handlers = build_handlers(listed, keys, closing_on_failure)
        closing_on_failure.pop_all()
    for handler in handlers:
        if signals is not None and isinstance(handler, Handler):
            handler.listen_to(signals)  # its own `__init__` need not have passed them on
    return handlers


def read_shared(path: PathLike, own_sections: Container[str] = ()) -> dict[str, Section]:
    """A key of ours in [DEFAULT] counts for its own section, as it would in configparser."""

    def is_ours(section: str, key: str) -> bool:
        is_system_key = section == SYSTEM and key in _SYSTEM_KEYS
        return is_system_key or section in own_sections or is_meant_for_us(key)

    sections = read_ini(path, is_ours=is_ours)
    defaults = sections.get("DEFAULT", Section(""))
    for name in defaults.keys() & {*_SYSTEM_KEYS, *TENSORBOARD_KEYS}:
        home = sections.setdefault(KEYS[name].section, Section(defaults.origin))
        home.setdefault(name, defaults.pop(name))
    return sections


def logger_keys(sections: Mapping[str, Section], skipped: Container[str] = ()) -> dict[str, Any]:
    """`model_dir` and the `tensorboard_*` keys that a file sets, checked."""
    given = {}
    for section, entries in sections.items():
        for name, entry in entries.items() if section not in skipped else ():
            if name in LOGGER_KEYS and LOGGER_KEYS[name].section == section:
                if entry.text:
                    given[name] = _parse(entry)
            elif is_meant_for_us(name):
                raise no_such_key(entry, section if name in LOGGER_KEYS else TRAINING)
    return given


def _parse(entry: Entry) -> Any:
    if reference := _INTERPOLATION.search(entry.text):
        raise entry.error(f"{entry.key} holds {reference[0]}, which is not filled in; write it out")
    return entry.parse(KEYS[entry.key].convert)


def _listed(sections: Mapping[str, Section], path: PathLike) -> tuple[tuple[str, ...], str]:
    """The handlers' names, and where they stand."""
    system = sections.get(SYSTEM, Section(""))
    if _HANDLERS_KEY in system:
        entry = system[_HANDLERS_KEY]
        return _parse(entry) or _DEFAULT_HANDLERS, entry.origin
    if misspelt := difflib.get_close_matches(_HANDLERS_KEY, system, cutoff=0.9):
        raise no_such_key(system[misspelt[0]], SYSTEM)
    if _HANDLERS_KEY in sections.get(TRAINING, ()):
        raise no_such_key(sections[TRAINING][_HANDLERS_KEY], TRAINING)
    return _DEFAULT_HANDLERS, str(path)


def _engine_keys(sections: Mapping[str, Section]) -> dict[str, Any]:
    """Those that our engine has too, such as `max_iter`, for handlers that want them."""
    keys = {}
    for name, key in KEYS.items():
        entry = sections.get(key.section, Section("")).get(name)
        if entry is not None and name not in LOGGER_KEYS:
            with suppress(ValueError):  # the engine may well mean something else by it
                keys[name] = key.convert(entry.text)
    return keys
