"""An INI file as a job for the engine: checked options, and the plugins that they name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tbhandler.common.errors import ConfigError, suggest
from tbhandler.common.paths import PathLike
from tbhandler.config.handlers import ENGINE_KEYWORDS, load_handler, sections_of
from tbhandler.config.ini import Section, read_ini
from tbhandler.config.options import (
    APPLICATION,
    KEYS,
    SECTIONS,
    Options,
    given_options,
    missing_key,
)
from tbhandler.config.plugins import (
    APPLICATIONS,
    find_plugin,
    import_beside,
    plugin_keys,
    with_defaults,
)


class Job:
    """Everything but the application is checked at once; that needs TensorFlow."""

    def __init__(self, path: PathLike, overrides: Iterable[str] = ()) -> None:
        self.path = path
        self._sections = read_ini(path, overrides)
        self.options = Options(**given_options(self._sections))
        import_beside(path)
        self._check_sections()
        for name, key in KEYS.items():
            if key.starter and not getattr(self.options, name):
                raise missing_key(path, name)
        offered = {*KEYS, *ENGINE_KEYWORDS}
        self.handlers = [
            load_handler(name, self.origin("event_handler"), self._sections, path, offered)
            for name in self.options.event_handler
        ]
        self._plugin_settings = {h.section.lower(): h.settings for h in self.handlers if h.keywords}

    def origin(self, key: str) -> str:
        """Where an option was set, to start a message with."""
        entry = self._sections.get(KEYS[key].section, Section("")).get(key)
        return entry.origin if entry else str(self.path)

    def load_application(self, base: type) -> tuple[Any, dict[str, Any]]:
        """The application's class, and the keywords for its `build`."""
        name, origin = self.options.name, f"{self.origin('name')}: name"
        application = find_plugin(APPLICATIONS, name, origin)
        if not (isinstance(application, type) and issubclass(application, base)):
            raise ConfigError(f"{origin} {name} is no subclass of tbhandler.engine.Application")
        build = application.build  # type: ignore[attr-defined]
        entries = {k: entry for k, entry in self._sections[APPLICATION].items() if k != "name"}
        keywords = plugin_keys(build, entries, APPLICATION)
        settings = with_defaults(build, keywords, (), f"{self.path}: [{APPLICATION}]")
        self._plugin_settings[APPLICATION.lower()] = settings
        return application, keywords

    def settings(self) -> dict[str, Any]:
        options = {name: getattr(self.options, name) for name in KEYS}
        options["event_handler"] = ", ".join(self.options.event_handler)
        return options | self._plugin_settings

    def _check_sections(self) -> None:
        known = [*SECTIONS, *(s for name in self.options.event_handler for s in sections_of(name))]
        for name, section in self._sections.items():
            if name not in known:
                raise ConfigError(
                    f"{section.origin}: [{name}] is neither ours nor that of a handler in "
                    f"event_handler; {suggest(name, set(known))}"
                )
