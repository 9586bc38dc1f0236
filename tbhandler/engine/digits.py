"""The built-in application: a small network on scikit-learn's handwritten digits.

The data is E. Alpaydin and C. Kaynak's, from the UCI Machine Learning Repository.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tbhandler.common.errors import require
from tbhandler.engine.application import Application
from tbhandler.runs.phases import TRAIN, VALID


def load_digits() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """8x8 pictures within 0..1 and their labels, by phase. Every fifth one is held out."""
    digits = require("sklearn.datasets", "tensorflow").load_digits()
    pictures, labels = (digits.images / 16).astype(np.float32), digits.target
    held_out = np.arange(len(labels)) % 5 == 0
    return {
        TRAIN: (pictures[~held_out], labels[~held_out]),
        VALID: (pictures[held_out], labels[held_out]),
    }


def digits_model(hidden: int = 128) -> Any:
    layers = [
        keras.Input((8, 8)),
        keras.layers.Flatten(),
        keras.layers.Dense(hidden, activation="relu", name="hidden"),
        keras.layers.Dense(10, name="head"),
    ]
    return keras.Sequential(layers, name="digits")


class Digits(Application):
    def build(self, hidden: int = 128, freeze_hidden: bool = False) -> None:
        self.data = load_digits()
        self.model = digits_model(hidden)
        self.model.get_layer("hidden").trainable = not freeze_hidden
        self.outputs_collector.add("accuracy", _accuracy)

    def dataset(self, phase: str, start_step: int) -> Any:
        return self.batches(self.data[phase], phase, start_step)

    def forward(self, batch: Any, training: bool) -> Mapping[str, Any]:
        pictures, labels = batch
        logits = self.model(pictures, training=training)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        return {"loss": tf.reduce_mean(losses), "logits": logits, "labels": labels}


def _accuracy(outputs: Mapping[str, Any]) -> Any:
    hits = tf.argmax(outputs["logits"], axis=-1) == outputs["labels"]
    return tf.reduce_mean(tf.cast(hits, tf.float32))
