from pathlib import Path

import keras

from tbhandler.integrations.keras import TensorBoardCallback
from tests.integrations.recipe import BATCH, BODY, HEAD, RATE, VALID_X, VALID_Y, X, Y


class Interrupt(keras.callbacks.Callback):
    def __init__(self, after):
        self.left = after

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def build(frozen=False, accumulation=1, **options):
    layers = [
        keras.Input((3,)),
        keras.layers.Dense(2, use_bias=False, name="body", trainable=not frozen),
        keras.layers.Dense(1, use_bias=False, name="head"),
    ]
    model = keras.Sequential(layers, name="model")
    model.layers[0].set_weights([BODY])
    model.layers[1].set_weights([HEAD])
    steps = accumulation if accumulation > 1 else None
    model.compile(keras.optimizers.SGD(RATE, gradient_accumulation_steps=steps), "mse", **options)
    return model


def fit(model, epochs, *callbacks, **options):
    options = {"validation_data": (VALID_X, VALID_Y), "shuffle": False, "verbose": 0} | options
    return model.fit(X, Y, BATCH, epochs, callbacks=list(callbacks), **options)


def train(recipe):
    model = build(recipe.frozen, recipe.accumulation)
    if recipe.resume:
        model = keras.saving.load_model(f"{recipe.saves}/{recipe.resume}.keras")
    Path(recipe.saves).mkdir(exist_ok=True)
    callbacks = [
        keras.callbacks.ModelCheckpoint(recipe.saves + "/{epoch}.keras"),
        TensorBoardCallback("out", **recipe.bridge_options),
    ]
    if recipe.interrupt_after:
        callbacks.append(Interrupt(recipe.interrupt_after))
    fit(model, recipe.epochs, *callbacks, initial_epoch=recipe.resume)
