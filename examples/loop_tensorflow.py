"""A hand-written TensorFlow loop, with results per step, weights and gradients."""

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import tbhandler as tb

x, y = load_digits(return_X_y=True)
batches = tf.data.Dataset.from_tensor_slices((x / 16, y)).shuffle(2000).repeat(4).batch(32)
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, "softmax")])
optimizer = keras.optimizers.Adam(0.01)


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = keras.losses.SparseCategoricalCrossentropy()(y, model(x))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply(gradients, model.trainable_variables)
    return loss, gradients


with tb.LoopLogger("runs/tensorflow", graph=model) as log:
    for step, batch in enumerate(batches, start=1):
        loss, gradients = train_step(*batch)
        log.training(step, {"loss": loss}, weights=model, gradients=gradients)
