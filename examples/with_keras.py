"""Keras, on any back end: train, then unfreeze and fine-tune on the same curves."""

import keras
from sklearn.datasets import load_digits

from tbhandler.integrations.keras import TensorBoardCallback

x, y = load_digits(return_X_y=True)
body = keras.layers.Dense(64, activation="relu", trainable=False)
model = keras.Sequential([keras.layers.Rescaling(1 / 16), body, keras.layers.Dense(10, "softmax")])
callback = TensorBoardCallback("runs/keras", tensorboard_log_weights=True)

for first_epoch, rate in ((0, 0.01), (3, 0.003)):
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["acc"])
    epochs = {"initial_epoch": first_epoch, "epochs": first_epoch + 3}
    model.fit(x, y, validation_split=0.2, callbacks=[callback], verbose=2, **epochs)
    body.trainable = True
