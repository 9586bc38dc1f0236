"""Ordinary set-ups, and what must hold of each bridge in every one of them."""

import random
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import tbhandler as tb

BATCH, BATCHES = 4, 6
_rng = np.random.default_rng(0)
X, VALID_X, TEST_X = (_rng.normal(size=(n, 3)).astype("f4") for n in (BATCH * BATCHES, 10, 6))


def labels(x):
    return x.sum(1, keepdims=True)


@dataclass(frozen=True)
class SetUp:
    accumulation: int = 1
    mixed_precision: bool = False
    compiled: bool = False
    two_validation_sets: bool = False
    test_set: bool = False
    scores_best: bool = False
    two_optimizers: bool = False
    unsized: bool = False
    stops_early: bool = False
    metric_objects: bool = False
    logs_everywhere: bool = False
    resumes: bool = False
    workers: int = 1


SET_UPS = {
    "plain": SetUp(),
    "accumulation": SetUp(accumulation=4, logs_everywhere=True),
    "mixed precision with a fused optimizer": SetUp(mixed_precision=True),
    "a compiled model": SetUp(compiled=True),
    "several validation sets": SetUp(two_validation_sets=True),
    "a test set": SetUp(test_set=True),
    "scoring the best checkpoint": SetUp(scores_best=True, test_set=True),
    "two optimizers": SetUp(two_optimizers=True),
    "unsized data": SetUp(unsized=True),
    "early stopping": SetUp(stops_early=True),
    "metric objects": SetUp(metric_objects=True),
    "values from every hook and other callbacks": SetUp(logs_everywhere=True),
    "a resume": SetUp(resumes=True),
}


class Number(NamedTuple):
    """From the framework's own record. `step` counts completed updates, or is its own axis's."""

    folder: str
    name: str
    step: int
    value: float


@dataclass
class Result:
    numbers: list = field(default_factory=list)
    tensors: list = field(default_factory=list)  # weights, buffers, random state and modes


def seed():
    random.seed(0)
    np.random.seed(0)


def host_random_state():
    return [np.array(random.getstate()[1]), np.random.get_state()[1], np.random.get_state()[2]]


def options(meddle, every_n=2):
    """All that could disturb a training is switched on. `meddle` is as careless as can be."""

    def summary(model):
        random.random(), np.random.rand()
        return meddle(model)

    return {
        "tensorboard_every_n": every_n,
        "tensorboard_heavy_every_n": 2,
        "tensorboard_log_weights": True,
        "summaries": {"meddling": summary},
    }


def check(with_us, without_us, *, is_chief=True):
    np.testing.assert_equal(with_us.numbers, without_us.numbers)
    np.testing.assert_equal(with_us.tensors, without_us.tensors)
    if not is_chief:
        return
    assert sorted({run.partition("/")[0] for run in tb.read_scalars("out/logs").run}) == ["0"]
    log = tb.read_scalars("out/logs/0")
    points = list(zip(log.run, log.tag, log.step.tolist(), log.value.tolist(), strict=True))
    assert len(with_us.numbers) > 4
    missing = [number for number in with_us.numbers if not _is_among(number, points)]
    assert not missing, f"{missing[:5]} are not in {points}"
    curves = {}
    for folder, tag, step, _ in points:
        curves.setdefault((folder, tag), []).append(step)
    for (folder, tag), steps in curves.items():
        assert steps == sorted(set(steps)) or "own_step" in folder, (folder, tag, steps)
    assert ("training", "meddling") in curves


def _is_among(number, points):
    """Under its name, but for a phase's affix, Lightning's suffixes and our numbering."""

    def core(name):
        return re.sub(r"^(train|val|eval|test)[_/]|_step\b|_epoch\b|/\d+$", "", name)

    return any(
        (folder, step) == (number.folder, number.step)
        and core(tag).removeprefix("metrics/") == core(number.name)
        and np.array_equal(np.float32(value), np.float32(number.value), equal_nan=True)
        for folder, tag, step, value in points
    )
