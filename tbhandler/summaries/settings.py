"""A run's settings: a table in the Text tab, and a row in the HParams tab."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from google.protobuf import struct_pb2

from tbhandler.common.paths import hide_credentials
from tbhandler.common.trees import Branches, leaves
from tbhandler.events.values import HPARAMS, Value, tensor_value
from tbhandler.summaries.base import Summary
from tbhandler.summaries.text import Table
from tbhandler.tensors.arrays import to_numpy

SESSION_TAG, EXPERIMENT_TAG = "_hparams_/session_start_info", "_hparams_/experiment"
MASK = "***"
Setting = bool | float | str

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(
    r"passw(or)?d|passphrase|secret(?!ar)|credential|(api|access|private|account) ?key"
    r"|\b(pwd|pass|auth|authorization)$|token\b"
)
# In language models, a token is a piece of text.
_TEXT_TOKEN = re.compile(
    r"\b(pad|bos|eos|unk|sep|cls|mask|start|stop|end|special|image|per|max|min|num) token\b"
    r"|\btoken (ids?|type|length|count|limit|budget|dropout|embedding|level)\b"
)


class Settings(Summary):
    """A mapping, dataclass or argparse namespace. Nested keys become `parent/child`.

    Values whose key names a password, token or secret are masked, as are credentials in URLs.
    """

    def __init__(self, settings: Any, *, as_text: bool = True) -> None:
        self.settings = settings
        self.as_text = as_text

    def flat(self) -> dict[str, Setting]:
        if _fields(self.settings) is None:
            kind = type(self.settings).__name__
            raise TypeError(f"got a {kind} as settings; expected a mapping or a dataclass")
        return {key: _plain(value) for key, value in leaves(self.settings, _masked_branches)}

    def encode(self, tag: str) -> list[Value]:
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        flat = self.flat()
        if not flat:
            return []
        # No `experiment` record: TensorBoard then infers the columns over all runs.
        about = HParamsPluginData()
        for key, value in flat.items():
            about.session_start_info.hparams[key].CopyFrom(_as_message(value))
        table = Table({"setting": list(flat), "value": list(flat.values())})
        row = tensor_value(SESSION_TAG, HPARAMS, np.zeros((), "f4"), about)
        return [*table.encode(tag), row] if self.as_text else [row]


def stored_settings(value: Value) -> dict[str, Any]:
    """Those in a stored row of the HParams tab."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    about = HParamsPluginData.FromString(value.metadata.plugin_data.content)
    stored = sorted(about.session_start_info.hparams.items())
    return {key: getattr(item, item.WhichOneof("kind") or "string_value") for key, item in stored}


def is_secret(key: str) -> bool:
    words = " ".join(_WORDS.findall(key)).lower()
    return _SECRET.search(_TEXT_TOKEN.sub("", words)) is not None


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return vars(value)
    return value if isinstance(value, Mapping) else None


def _masked_branches(value: Any) -> Branches:
    """A list of plain values stays one setting."""
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    if is_list and any(_is_nested(item) for item in value):
        return enumerate(value)
    fields = _fields(value)
    if fields is None:
        return None
    return [
        (name, MASK if item is not None and is_secret(str(name)) else item)
        for name, item in fields.items()
    ]


def _is_nested(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_nested, value))
    return _fields(value) is not None


def _plain(value: Any) -> Setting:
    if isinstance(value, enum.Enum):
        value = value.value
    if getattr(value, "shape", None) == ():
        value = value.item() if isinstance(value, np.generic) else to_numpy(value).item()
    if isinstance(value, bool):
        return value
    # The tab stores doubles, and cannot show NaN or infinity.
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) <= 2**53 else str(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return hide_credentials(str(value)).encode(errors="replace").decode()


def _as_message(value: Setting) -> struct_pb2.Value:
    if isinstance(value, bool):
        return struct_pb2.Value(bool_value=value)
    if isinstance(value, str):
        return struct_pb2.Value(string_value=value)
    return struct_pb2.Value(number_value=value)
