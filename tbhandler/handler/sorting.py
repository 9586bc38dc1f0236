"""Sorting what a training hands over: scalars can wait, and the rest is written now or never."""

from __future__ import annotations

from collections.abc import Container, Set
from typing import Any

from tbhandler.protocol.message import Values, checked_values
from tbhandler.summaries.gather import flatten, typed
from tbhandler.tensors.shards import whole
from tbhandler.tensors.transfer import is_device_scalar, snapshot

EPOCH_SUFFIX = "_epoch"


class Sorter:
    """`scalar_tags` is the window's own set, so it grows as the window is given more.

    `earlier_tags` are those of the attempt that this one resumes.
    """

    def __init__(
        self, scalar_tags: Set[str], earlier_tags: Container[str], *, has_heavy: bool
    ) -> None:
        self._earlier_tags = earlier_tags
        self._scalar_tags = scalar_tags
        self._has_heavy = has_heavy
        self._heavy_tags: dict[str, int] = {}  # the latest step that gave each

    def steps_give(self, tag: str) -> bool:
        return tag in self._scalar_tags or tag in self._heavy_tags

    def sort(
        self, values: Values, before: int, step: int, *, is_due: bool, is_heavy_due: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The scalars as they are now, and what to write at once. Nothing is read from a device.

        A picture or a text is written if it is due, or was absent from the step before.
        """
        scalars, at_once = {}, {}
        for tag, given in flatten(checked_values(values)).items():
            is_on_device, value = _prepared(given, is_read_now=is_due)
            if value is None and not is_due:
                continue  # kept, it would make a rare tag look steady, and thin its values away
            if is_on_device or value is None or type(value) is float:
                scalars[tag] = value
            elif isinstance(value, Exception):
                at_once[tag] = value
            elif tag in self._scalar_tags:  # whose points may all still be waiting
                at_once[tag] = TypeError(f"got a {type(given).__name__}, but the tag holds scalars")
            else:
                was_absent = self._heavy_tags.get(tag) not in (before, step)
                self._heavy_tags[tag] = step
                if is_heavy_due or (was_absent and self._has_heavy):
                    at_once[tag] = value
        return scalars, at_once

    def named_apart(self, epoch_values: Values) -> dict[str, Any]:
        """An epoch's result under a tag that steps give too goes to `<tag>_epoch`."""
        results, named = flatten(checked_values(epoch_values)), {}
        for tag, value in results.items():
            name = tag
            if self.steps_give(tag) or self._was_named_apart(tag, results):
                while self.steps_give(name) or name in results or name in named:
                    name += EPOCH_SUFFIX
            named[name] = value
        return named

    def _was_named_apart(self, tag: str, results: Container[str]) -> bool:
        return tag + EPOCH_SUFFIX in self._earlier_tags and tag + EPOCH_SUFFIX not in results


def _prepared(value: Any, *, is_read_now: bool) -> tuple[bool, Any]:
    """Whether it is a scalar on a device, which stays there. Any other value comes `typed`."""
    try:
        if not is_device_scalar(value):
            return False, typed(value)
        value = whole(value)
        return True, value if is_read_now else snapshot(value)
    except Exception as error:
        return False, error
