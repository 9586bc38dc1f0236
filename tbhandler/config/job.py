"""An INI file as a job for the engine: checked options, and the plugins that they name."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tbhandler.config.ini import Section, read_ini
from tbhandler.config.options import APPLICATION, KEYS, SECTIONS, Options, given_options
from tbhandler.config.plugins import (
    APPLICATIONS,
    HANDLERS,
    find_plugin,
    named_parameters,
    plugin_keys,
)
from tbhandler.errors import ConfigError, suggest
from tbhandler.paths import PathLike

# What the engine offers each handler, beside the options.
ENGINE_KEYWORDS = (
    *("app", "initial_iter", "is_chief", "run_name"),
    *("resumed", "storage", "history", "outputs"),
)


class Job:
    """Everything but the application is checked at once; that needs TensorFlow."""

    def __init__(self, path: PathLike, overrides: Iterable[str] = ()) -> None:
        self.path = path
        self._sections = read_ini(path, overrides)
        self.options = Options(**given_options(self._sections))
        self._plugin_settings: dict[str, dict[str, Any]] = {}
        for folder in (Path.cwd(), Path(path).expanduser().absolute().parent):
            if str(folder) not in sys.path:
                sys.path.insert(0, str(folder))
        self._check_sections()
        for key, field in KEYS.items():
            if field.metadata["starter"] and not getattr(self.options, key):
                section, example = field.metadata["section"], field.metadata["starter"]
                raise ConfigError(f"{path}: [{section}] needs a line like `{key} = {example}`")
        self.handlers = [self._load_handler(name) for name in self.options.event_handler]

    def origin(self, key: str) -> str:
        """Where an option was set, to start a message with."""
        entry = self._sections.get(KEYS[key].metadata["section"], Section("")).get(key)
        return entry.origin if entry else str(self.path)

    def load_application(self, base: type) -> tuple[Any, dict[str, Any]]:
        """The application's class, and the keywords for its `build`."""
        name, origin = self.options.name, f"{self.origin('name')}: name"
        application = find_plugin(APPLICATIONS, name, origin)
        if not (isinstance(application, type) and issubclass(application, base)):
            raise ConfigError(f"{origin} {name} is no subclass of tbhandler.engine.Application")
        return application, self._keywords(application.build, APPLICATION, ())  # type: ignore[attr-defined]

    def settings(self) -> dict[str, Any]:
        options = dataclasses.asdict(self.options)
        options["event_handler"] = ", ".join(self.options.event_handler)
        return options | self._plugin_settings

    def _check_sections(self) -> None:
        known = [*SECTIONS, *(s for name in self.options.event_handler for s in _sections_of(name))]
        for name, section in self._sections.items():
            if name not in known:
                raise ConfigError(
                    f"{section.origin}: [{name}] is neither ours nor that of a handler in "
                    f"event_handler; {suggest(name, set(known))}"
                )

    def _load_handler(self, name: str) -> tuple[Any, dict[str, Any]]:
        handler = find_plugin(HANDLERS, name, f"{self.origin('event_handler')}: event_handler")
        own = [section for section in _sections_of(name) if section in self._sections]
        if len(own) > 1:
            origin = self._sections[own[1]].origin
            raise ConfigError(f"{origin}: [{own[0]}] and [{own[1]}] are one handler's; keep one")
        section = own[0] if own else _sections_of(name)[-1]
        return handler, self._keywords(handler, section, (*KEYS, *ENGINE_KEYWORDS))

    def _keywords(self, plugin: Any, section: str, offered: tuple[str, ...]) -> dict[str, Any]:
        entries = dict(self._sections.get(section, {}))
        if section == APPLICATION:
            del entries["name"]
        keywords = plugin_keys(plugin, entries, section)
        defaults = {}
        for name, parameter in named_parameters(plugin).items():
            if name not in keywords and name not in offered:
                if parameter.default is parameter.empty:
                    raise ConfigError(f"{self.path}: [{section}] needs the key {name}")
                defaults[name] = parameter.default
        if keywords or section == APPLICATION:
            self._plugin_settings[section.lower()] = defaults | keywords
        return keywords


def _sections_of(handler_name: str) -> list[str]:
    """A handler's section has the name that lists it, or just its class's."""
    name = handler_name.upper()
    return list(dict.fromkeys([name, re.split("[.:]", name)[-1]]))
