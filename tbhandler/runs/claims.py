"""Naming a run, and holding its folder against other trainings."""

from __future__ import annotations

import itertools
import os
import re
import weakref
from collections.abc import Callable, Iterator

from tbhandler.common.errors import log
from tbhandler.common.values import keyword, run_name
from tbhandler.runs.phases import TRAIN
from tbhandler.storage import Storage

LOGS, MODELS = "logs", "models"
_NUMBER = re.compile(r"0|[1-9][0-9]*")
_VERSION = re.compile(r"(.+)\.([1-9][0-9]*)")
# Marks a run that the user named "lr_0.1", so that it is not taken for a version of "lr_0".
_OWN_NAME_MARK = ".named"


class Claim:
    """A run's folder in `logs` or `models`, which is this training's until `release`."""

    def __init__(self, name: str, unlock: Callable[[], None]) -> None:
        self.name = name
        self.on_takeover: Callable[[], None] = self.release
        self._unlock: Callable[[], None] | None = unlock

    def release(self) -> None:
        unlock, self._unlock = self._unlock, None
        self.on_takeover = lambda: None
        if unlock is not None:
            unlock()


_claims: weakref.WeakValueDictionary[tuple[int, str], Claim] = weakref.WeakValueDictionary()


def versions(storage: Storage, area: str, name: str | None) -> list[str]:
    """The runs called `name`, `name.1` and so on, oldest first. Without a name, the numbered."""
    found = storage.names(area)
    if name is None:
        return sorted(filter(_NUMBER.fullmatch, found), key=int)
    later = [run for run in found if run != name and is_version(run, name)]
    later = [run for run in later if _OWN_NAME_MARK not in storage.names(f"{area}/{run}")]
    return [name] * (name in found) + sorted(later, key=lambda run: int(run[len(name) + 1 :]))


def is_version(run: str, name: str) -> bool:
    match = _VERSION.fullmatch(run)
    return run == name or (match is not None and match[1] == name)


def run_to_continue(
    storage: Storage, name: str | None, continues: str | None, takes_newest: bool
) -> str | None:
    """`continues` is a run's name, or a reference: the name and its event file's suffix."""
    run, _, suffix = keyword("continues", continues, str, "").partition("/")
    if keyword("continues", run, run_name, "") and (name is None or is_version(run, name)):
        files = storage.names(f"{LOGS}/{run}/{TRAIN}") if suffix else []
        is_a_namesake = bool(files) and not any(file.endswith(suffix) for file in files)
        return None if is_a_namesake else run
    if not takes_newest:
        return None
    existing = versions(storage, LOGS, name)
    return existing[-1] if existing else name or "0"


def claim_run(storage: Storage, area: str, name: str | None, continues: str | None) -> Claim:
    """Hold the run `continues`. If there is none, or it is busy, hold a new one."""
    claim = None if continues is None else _hold(storage, area, continues)
    if claim is None:
        new_runs = (_hold(storage, area, run) for run in _create(storage, area, name))
        claim = next(filter(None, new_runs))
        if continues is not None:
            log.warning(
                "another process is writing run %s, so this one goes on as run %s",
                *(continues, claim.name),
            )
    if claim.name == name and _VERSION.fullmatch(claim.name):
        storage.write(f"{area}/{name}/{_OWN_NAME_MARK}", b"")
    return claim


def free_names(storage: Storage, name: str | None) -> Iterator[str]:
    """The names that new runs would get, in order. Neither logs nor checkpoints have them."""
    taken = [*versions(storage, LOGS, name), *versions(storage, MODELS, name)]
    numbers = [int(run) if name is None else int(run[len(name) + 1 :] or 0) for run in taken]
    for number in itertools.count(max(numbers, default=-1) + 1):
        if name is None:
            yield str(number)
        else:
            yield f"{name}.{number}" if number else name


def _create(storage: Storage, area: str, name: str | None) -> Iterator[str]:
    """Create new runs one by one."""
    other_area = MODELS if area == LOGS else LOGS
    for run in free_names(storage, name):
        if storage.create(f"{area}/{run}") and not storage.exists(f"{other_area}/{run}"):
            yield run


def _hold(storage: Storage, area: str, run: str) -> Claim | None:
    # Locks cannot tell one process's trainings apart, so a later one takes over by hand.
    key = (os.getpid(), storage.identify(f"{area}/{run}"))
    if (earlier := _claims.get(key)) is not None:
        earlier.on_takeover()
        earlier.release()
    unlock = storage.lock(f"{area}/{run}")
    if unlock is None:
        return None
    claim = _claims[key] = Claim(run, unlock)
    return claim
