"""Random calls to `LoopLogger`, against a short model of what N thins and what it keeps."""

import itertools
import tempfile
from collections import defaultdict
from statistics import fmean

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import tbhandler as tb

TAGS = "a", "b", "c"
numbers = st.integers(-8, 8)
some_tags = st.dictionaries(st.sampled_from(TAGS), numbers)
usual_tags = st.fixed_dictionaries({"a": numbers}, optional={"b": numbers})
methods = st.sampled_from(["training"] * 9 + ["epoch", "validation", "test"])
gaps = st.sampled_from([1] * 12 + [0, 0, 0, 0, 2, 3, 11, -1, -4])
calls = st.lists(st.tuples(methods, gaps, usual_tags | some_tags), min_size=1, max_size=60)


def training_points(calls, every_n):
    """By tag and step. It looks at the whole training at once, which the logger cannot."""
    given, highest, has_gone_back = {}, 0, False
    for step, values in calls:
        if step > highest or (step == highest and not has_gone_back):
            highest, has_gone_back = step, False
            by_tag = given.setdefault(step, {})
            for tag, value in values.items():
                by_tag.setdefault(tag, []).append(value)
        else:
            has_gone_back = highest > 0

    points, window, last_due = defaultdict(dict), [], None
    for before, step in itertools.pairwise([None, *given]):
        window.append(step)
        is_due = step == 0 or step // every_n > (before or 0) // every_n
        if not is_due and step != highest:
            continue
        start = [last_due] if last_due is not None else [0] * (len(window) == 2)
        is_even = len({b - a for a, b in itertools.pairwise(start + window)}) <= 1
        for tag in TAGS:
            had = [each for each in window if tag in given[each]]
            for each in [step] if had == window and is_even else had:
                is_written_at_once = is_due and each == step
                values = given[each][tag]
                points[tag][each] = values[0] if is_written_at_once else fmean(values)
        window, last_due = [], step
    return points


def result_points(calls):
    """Results are never thinned, and each tag's steps must rise."""
    points = defaultdict(dict)
    for step, values in calls:
        for tag, value in values.items():
            if all(step > earlier for earlier in points[tag]):
                points[tag][step] = value
    return points


def logged(folder):
    scalars, points = tb.read_scalars(folder), defaultdict(list)
    for run, tag, step, value in zip(*list(scalars.columns.values())[:4], strict=True):
        if tag != "steps_per_second":
            points[run.removeprefix("logs/0/"), tag].append((step, pytest.approx(value)))
    return points


@settings(
    max_examples=400,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(calls, st.integers(1, 9), st.sampled_from([1, 1, 2, 5]))
@example([("training", 1, {"a": 1, "b": 1})] * 3 + [("training", 1, {"a": 2})] * 2, 4, 1)
def test_the_log_is_what_the_model_says(calls, every_n, stride):
    by_method, step = defaultdict(list), 0
    with tempfile.TemporaryDirectory() as folder:
        with tb.LoopLogger(folder, tensorboard_every_n=every_n) as log:
            for method, gap, values in calls:
                step += gap * stride
                if method == "epoch":  # under a tag of its own, and one that steps have given
                    given_so_far = training_points(by_method["training"], every_n)
                    values = {t: v for t, v in values.items() if given_so_far[t]} | {"own": 1}
                getattr(log, method)(step, values)
                by_method[method].append((step, values))
        found = logged(folder)

    epochs = [
        (step, {tag if tag == "own" else f"{tag}_epoch": value for tag, value in values.items()})
        for step, values in by_method["epoch"]
    ]
    by_phase = {
        tb.TRAIN: training_points(by_method["training"], every_n) | result_points(epochs),
        tb.VALID: result_points(by_method["validation"]),
        tb.TEST: result_points(by_method["test"]),
    }
    expected = {
        (phase, tag): list(points.items())
        for phase, by_tag in by_phase.items()
        for tag, points in by_tag.items()
        if points
    }
    assert found == expected
