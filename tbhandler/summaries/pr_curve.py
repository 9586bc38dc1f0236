"""Precision-recall curves."""

from __future__ import annotations

from typing import Any

import numpy as np
from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData

from tbhandler.events.values import Value, tensor_value
from tbhandler.summaries.base import Summary
from tbhandler.tensors.arrays import is_masked, to_numpy, zero_where_masked

MAX_THRESHOLDS = 10_000


class PRCurve(Summary):
    """Precision against recall, from labels of 0 or 1 and predicted probabilities.

    writer.write(step, {"cat": PRCurve(is_cat, cat_probability)})
    """

    def __init__(
        self, labels: Any, predictions: Any, *, thresholds: int = 127, weights: Any = None
    ) -> None:
        self.labels = labels
        self.predictions = predictions
        self.thresholds = thresholds
        self.weights = weights

    def encode(self, tag: str) -> list[Value]:
        labels, predictions = _as_array(self.labels), _as_array(self.predictions)
        if labels.shape != predictions.shape:
            raise ValueError(
                f"got labels of shape {labels.shape} and predictions of shape "
                f"{predictions.shape}; expected one probability per label"
            )
        if not 2 <= self.thresholds <= MAX_THRESHOLDS:
            raise ValueError(f"got thresholds={self.thresholds}; expected 2 to {MAX_THRESHOLDS:,}")
        for name, values in (("labels", labels), ("predictions", predictions)):
            if values.size and not 0 <= values.min() <= values.max() <= 1:
                raise ValueError(f"got {name} in {values.min()}..{values.max()}; expected 0..1")
        weights = 1.0 if self.weights is None else _as_array(self.weights)
        for masked in filter(is_masked, (self.labels, self.predictions)):
            weights = weights * ~masked.mask.squeeze()
        buckets = (predictions * np.float32(self.thresholds - 1)).astype(np.intp).ravel()

        def at_or_above(shares: np.ndarray) -> np.ndarray:
            counts = np.bincount(buckets, (shares * weights).ravel(), self.thresholds)
            return counts[::-1].cumsum()[::-1]

        true, false = at_or_above(labels), at_or_above(1.0 - labels)
        precision = true / np.maximum(true + false, 1e-7)
        recall = true / max(true[0], 1e-7)
        rows = true, false, false[0] - false, true[0] - true, precision, recall
        return CountedPRCurve(rows).encode(tag)


class CountedPRCurve(Summary):
    """Six rows over the thresholds: TP, FP, TN and FN counts, precision and recall."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def encode(self, tag: str) -> list[Value]:
        rows = to_numpy(self.rows).astype(np.float32)
        if rows.ndim != 2 or len(rows) != 6:
            raise ValueError(f"got shape {rows.shape}; expected (6, thresholds)")
        about = PrCurvePluginData(num_thresholds=rows.shape[1])
        return [tensor_value(tag, "pr_curves", rows, about)]


def _as_array(data: Any) -> np.ndarray:
    return to_numpy(zero_where_masked(data)).squeeze()
