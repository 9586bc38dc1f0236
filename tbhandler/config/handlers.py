"""From the names in `event_handler` to handlers, each with the keywords that it takes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import PathLike
from tbhandler.config.ini import Section
from tbhandler.config.options import no_such_key
from tbhandler.config.plugins import (
    HANDLERS,
    call_with_known,
    find_plugin,
    named_parameters,
    plugin_keys,
    with_defaults,
)
from tbhandler.handler.logger import TensorBoardLogger
from tbhandler.handler.options import TENSORBOARD_KEYS, TRAINING, is_meant_for_us
from tbhandler.runs.phases import PHASES
from tbhandler.writing.outputs import History

# What a handler is offered beside the options: in any engine, and in ours.
COMMON_KEYWORDS = ("app", "signals", "initial_iter", "is_chief", "run_name", "history", "outputs")
ENGINE_KEYWORDS = (*COMMON_KEYWORDS, "resumed", "storage")


class ListedHandler(NamedTuple):
    """`keywords` are the keys of its own section, and `settings` are those with the defaults."""

    make: Any
    keywords: dict[str, Any]
    section: str
    settings: dict[str, Any]


def sections_of(handler_name: str) -> list[str]:
    """A handler's section has the name that lists it, or just its class's."""
    name = handler_name.upper()
    return list(dict.fromkeys([name, re.split("[.:]", name)[-1]]))


def load_handler(
    name: str,
    origin: str,
    sections: Mapping[str, Section],
    path: PathLike,
    offered: Collection[str],
) -> ListedHandler:
    """`origin` says where it is listed, and `offered` names the keywords that it will be given."""
    make = find_plugin(HANDLERS, name, f"{origin}: event_handler")
    if "storage" not in offered and {"storage", "resumed"} <= named_parameters(make).keys():
        raise ConfigError(f"{origin}: {name} works only in tbhandler's own engine")
    own = [section for section in sections_of(name) if section in sections]
    if len(own) > 1:
        origin = sections[own[1]].origin
        raise ConfigError(f"{origin}: [{own[0]}] and [{own[1]}] are one handler's; keep one")
    section = own[0] if own else sections_of(name)[-1]
    entries = dict(sections.get(section, {}))
    keywords = {}
    if isinstance(make, type) and issubclass(make, TensorBoardLogger):
        for entry in [entries.pop(key) for key in list(entries) if is_meant_for_us(key)]:
            if entry.key not in TENSORBOARD_KEYS:
                raise no_such_key(entry, TRAINING)
            if entry.text:
                keywords[entry.key] = entry.parse(TENSORBOARD_KEYS[entry.key].convert)
    keywords |= plugin_keys(make, entries, section)
    settings = with_defaults(make, keywords, offered, f"{path}: [{section}]")
    return ListedHandler(make, keywords, section, settings)


def build_handlers(
    listed: Iterable[ListedHandler], offered: Mapping[str, Any], closing: ExitStack
) -> list[Any]:
    """They share one `history`, which the TensorBoard handler fills. `closing` closes them."""
    history = {phase: History() for phase in PHASES}
    outputs = {phase: [points] for phase, points in history.items()}
    offered = {**offered, "history": history, "outputs": outputs}
    handlers = []
    for each in listed:
        handlers.append(call_with_known(each.make, offered | each.keywords))
        if hasattr(handlers[-1], "close"):
            closing.callback(handlers[-1].close)
    return handlers
