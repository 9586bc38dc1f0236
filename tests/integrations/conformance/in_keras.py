"""Keras's own record is its `History`, and the logs that a callback gets after each batch."""

import keras
import numpy as np

from tbhandler.integrations.keras import TensorBoardCallback
from tests.integrations.conformance.table import (
    BATCH,
    BATCHES,
    TEST_X,
    VALID_X,
    Number,
    Result,
    X,
    host_random_state,
    labels,
    options,
)


class Record(keras.callbacks.Callback):
    async_safe = True

    def __init__(self, numbers, set_up):
        self.numbers, self.set_up = numbers, set_up

    def on_epoch_begin(self, epoch, logs):
        self.epoch, self.batches = epoch, {}

    def on_train_batch_end(self, batch, logs):
        self.batches[batch] = dict(logs)

    def on_epoch_end(self, epoch, logs):
        for batch in range(BATCHES - 1) if self.set_up.accumulation == 1 else ():
            step = epoch * BATCHES + batch + 1
            for name, value in self.batches[batch].items() if step % 2 == 0 else ():
                self.numbers.append(Number("training", name, step, value))


class Adds(keras.callbacks.Callback):
    """Its evaluations zero the metrics in mid-epoch."""

    def __init__(self, name, evaluates):
        self.name, self.evaluates = name, evaluates

    def on_train_batch_begin(self, batch, logs):
        if batch == 3 and self.evaluates:
            self.model.evaluate(TEST_X, labels(TEST_X) + 5, verbose=0)

    def on_epoch_end(self, epoch, logs):
        logs[self.name] = float(epoch)
        logs[f"val_{self.name}"] = self.model.evaluate(
            TEST_X, labels(TEST_X), verbose=0, return_dict=True
        )["loss"]


def meddle(model):
    model(X[:5], training=True)
    return model.evaluate(TEST_X, labels(TEST_X), verbose=0, return_dict=True)["loss"]


def build(set_up):
    policy = "mixed_float16" if set_up.mixed_precision else None
    layers = [
        keras.Input((3,)),
        keras.layers.Dense(4, name="body", dtype=policy),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1, name="head"),
    ]
    model = keras.Sequential(layers)
    steps = set_up.accumulation if set_up.accumulation > 1 else None
    optimizer = keras.optimizers.Adam(0.05, gradient_accumulation_steps=steps)
    if set_up.mixed_precision:  # so large that the first updates are skipped
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=2.0**19)
    metrics = [
        keras.metrics.RootMeanSquaredError(),
        keras.metrics.R2Score(),
    ] * set_up.metric_objects
    compiles = set_up.compiled and keras.backend.backend() != "torch"
    model.compile(optimizer, "mse", metrics=metrics, jit_compile=compiles or "auto")
    return model


def train(set_up, folder, way):
    keras.utils.clear_session()
    keras.utils.set_random_seed(0)
    numbers, model = [], build(set_up)

    def step(epochs):
        return epochs * BATCHES // set_up.accumulation

    def ours():
        # XLA fuses a step differently once its gradients are kept, which moves the last bits.
        weights = {"tensorboard_log_weights": not set_up.compiled}
        return [TensorBoardCallback("out", **options(meddle) | weights)] if way else []

    def fit(first_epoch, epochs):
        data = {"x": X, "y": labels(X), "batch_size": BATCH, "shuffle": False}
        if set_up.unsized:
            import tensorflow as tf

            batches = tf.data.Dataset.from_tensor_slices((X, labels(X))).batch(BATCH)
            data = {"x": batches.filter(lambda *_: True)}
        adds = set_up.logs_everywhere or set_up.two_validation_sets
        is_stopped = set_up.stops_early or set_up.scores_best
        stopper = keras.callbacks.EarlyStopping("before", mode="min", restore_best_weights=True)
        callbacks = [Adds("before", set_up.logs_everywhere)] * (adds or is_stopped)
        callbacks += [stopper] * is_stopped + ours() + [Adds("after", False)] * adds
        callbacks += [keras.callbacks.ReduceLROnPlateau()] * set_up.logs_everywhere
        history = model.fit(
            **data,
            validation_data=(VALID_X, labels(VALID_X)),
            initial_epoch=first_epoch,
            epochs=epochs,
            callbacks=[*callbacks, Record(numbers, set_up)],
            verbose=0,
        )
        for name, values in history.history.items():
            folder = "validation" if name.startswith("val_") else "training"
            for epoch, value in zip(history.epoch, values, strict=True):
                numbers.append(Number(folder, name, step(epoch + 1), value))

    if set_up.resumes:
        fit(0, 1)
        model.save(f"{folder}.keras")
        model = keras.saving.load_model(f"{folder}.keras")
    fit(int(set_up.resumes), 3)
    if set_up.test_set:
        scores = model.evaluate(
            TEST_X, labels(TEST_X), verbose=0, callbacks=ours(), return_dict=True
        )
        numbers.append(Number("test", "loss", step(1 if set_up.scores_best else 3), scores["loss"]))
    tensors = [
        np.array(keras.ops.convert_to_numpy(v)) for v in model.variables + model.optimizer.variables
    ]
    return Result(numbers, tensors + host_random_state())
