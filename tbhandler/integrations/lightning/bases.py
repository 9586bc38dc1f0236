"""Lightning comes under two names, and each accepts only its own classes. Ours are both's."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

from tbhandler.common.errors import require

_packages = []
for _name in ("lightning.pytorch", "pytorch_lightning"):
    with suppress(ImportError):
        _packages.append(importlib.import_module(_name))
if not _packages:
    require("lightning.pytorch", "lightning")

Callback: Any = type("Callback", tuple(package.Callback for package in _packages), {})
_loggers = tuple(importlib.import_module(f"{p.__name__}.loggers").Logger for p in _packages)
Logger: Any = type(_loggers[0])("Logger", _loggers, {})
