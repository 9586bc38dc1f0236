"""Finding a handler or an application by name, and giving it its keys."""

from __future__ import annotations

import inspect
import pkgutil
import sys
import typing
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from types import NoneType, UnionType
from typing import Any

from tbhandler.common import values
from tbhandler.common.errors import ConfigError, MissingExtraError, suggest
from tbhandler.common.paths import PathLike
from tbhandler.config.ini import Entry

HANDLERS, APPLICATIONS = "tbhandler.handlers", "tbhandler.applications"
_CONVERTERS: dict[Any, Callable[[str], Any]] = {
    bool: values.boolean,
    int: values.whole(),
    float: values.number,
    str: str,
    Path: lambda text: Path(text).expanduser(),
}


def import_beside(ini: PathLike) -> None:
    """Let dotted paths find modules in the INI file's folder and in the working directory."""
    for folder in (Path.cwd(), Path(ini).expanduser().absolute().parent):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))


def find_plugin(group: str, name: str, origin: str) -> Any:
    """A short name from the entry-point group, or a dotted path. `origin` starts a message."""
    known = {entry.name: entry for entry in entry_points(group=group)}
    if name.lower() in known:
        return known[name.lower()].load()
    if "." not in name and ":" not in name:
        listed = ", ".join(sorted(known))
        raise ConfigError(f"{origin} {name} is unknown; expected a dotted path, or one of {listed}")
    try:
        plugin = pkgutil.resolve_name(name)
    except MissingExtraError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{origin} {name} cannot be imported: {error}") from error
    if not callable(plugin):
        raise ConfigError(f"{origin} {name} is not a class; expected module.Class")
    return plugin


def plugin_keys(function: Any, entries: Mapping[str, Entry], section: str) -> dict[str, Any]:
    """A section's keys as keywords, each of the type of its parameter's annotation or default.

    A catch-all parameter takes any key, unless its name starts with `_`.
    """
    parameters = {name.lower(): p for name, p in named_parameters(function).items()}
    catch_all = _catch_all(function)
    takes_any = bool(catch_all) and not catch_all.startswith("_")
    keywords = {}
    for key, entry in entries.items():
        if key in parameters:
            convert = _converter(function, parameters[key])
            if entry.text or convert is str:
                keywords[parameters[key].name] = entry.parse(convert)
        elif takes_any:
            keywords[key] = values.guess(entry.text)
        else:
            raise entry.error(f"[{section}] has no key {key}; {suggest(key, parameters)}")
    return keywords


def with_defaults(
    function: Any, keywords: dict[str, Any], offered: Container[str], where: str
) -> dict[str, Any]:
    """The keywords, and the defaults of the parameters that neither they nor `offered` fill."""
    defaults = {}
    for name, parameter in named_parameters(function).items():
        if name not in keywords and name not in offered:
            if parameter.default is parameter.empty:
                raise ConfigError(f"{where} needs the key {name}")
            defaults[name] = parameter.default
    return defaults | keywords


def named_parameters(function: Any) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and name != "self"
    }


def call_with_known(function: Any, offered: Mapping[str, Any]) -> Any:
    """Call with those of the offered keywords that it takes."""
    known = offered if _catch_all(function) else named_parameters(function)
    return function(**{name: value for name, value in offered.items() if name in known})


def _catch_all(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    return next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")


def _converter(function: Any, parameter: inspect.Parameter) -> Callable[[str], Any]:
    hint = parameter.annotation
    with suppress(Exception):  # an annotation may name what is imported only for type checkers
        hint = inspect.signature(function, eval_str=True).parameters[parameter.name].annotation
    if typing.get_origin(hint) in (typing.Union, UnionType):
        hint = next(member for member in typing.get_args(hint) if member is not NoneType)
    default = parameter.default
    is_declared = hint is not parameter.empty and not isinstance(hint, str)
    kind = (typing.get_origin(hint) or hint) if is_declared else type(default)
    if kind in (list, tuple):
        item_kinds = typing.get_args(hint) if is_declared else [type(item) for item in default]
        convert = _CONVERTERS.get(next(iter(item_kinds), None), values.guess)
        return lambda text: kind(map(convert, values.items(text)))
    if kind is int and not is_declared:  # `scale=1` may well be meant to take 0.5
        return values.whole_or_number
    return _CONVERTERS.get(kind, values.guess)
