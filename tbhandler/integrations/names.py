"""From a framework's names to tags, so that the curves of the phases overlay."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from tbhandler.runs.phases import TEST, TRAIN, VALID
from tbhandler.tensors.arrays import to_numpy

_WORDS = {TRAIN: "train|training", VALID: "val|valid|validation|eval", TEST: "test"}
_PREFIXES = {p: re.compile(rf"(?:{words})(?:[_/]|$)", re.I) for p, words in _WORDS.items()}
_AFFIXES = {
    phase: re.compile(rf"^(?:{words})[_/](?=.)|(?<=.)[_/](?:{words})$", re.I)
    for phase, words in _WORDS.items()
}
_LONGEST_VECTOR = 100


class Names:
    """One phase's tags. A name loses an affix that names this phase, if the rest is still free.

    So `val_loss` is `loss` in validation, and two names never become one tag. `kept_free` are
    tags that may yet come under their own names.
    """

    def __init__(self, phase: str, kept_free: Collection[str] = ()) -> None:
        self.taken: set[str] = set()
        self._affix = _AFFIXES[phase]
        self._kept_free = kept_free
        self._tags: dict[str, str] = {}

    def tags(self, values: Mapping[str, Any], aliases: Mapping[str, str] | None = None) -> Any:
        """The values by tag. `aliases` has plainer spellings for some names."""
        if not values.keys() <= self._tags.keys():
            for name in sorted(values.keys() - self._tags.keys(), key=len):  # bare names first
                self._choose(name, (aliases or {}).get(name, name))
        return {self._tags[name]: value for name, value in values.items()}

    def _choose(self, name: str, alias: str) -> None:
        tag = self._affix.sub("", alias, count=1)
        if tag in self.taken or (tag != name and tag in self._kept_free):
            tag = name
        while tag in self.taken:
            tag += "/2"
        self._tags[name] = tag
        self.taken.add(tag)


def phase_named_by(name: str) -> str | None:
    """The phase that a name starts with, as `eval_loss` does."""
    return next((phase for phase, prefix in _PREFIXES.items() if prefix.match(name)), None)


def spread(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """A short vector, such as F1 by class, becomes `name/0`, `name/1` and so on."""
    scalars: dict[str, Any] = {}
    for name, value in metrics.items():
        is_list = isinstance(value, list) and all(isinstance(each, int | float) for each in value)
        shape: Any = (len(value),) if is_list else getattr(value, "shape", ())
        if len(shape) == 1 and 1 < shape[0] <= _LONGEST_VECTOR:
            scalars |= {f"{name}/{n}": each for n, each in enumerate(to_numpy(value).tolist())}
        else:
            scalars[name] = value
    return scalars
