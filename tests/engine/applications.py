"""Applications and handlers as users would write them."""

import os
import signal
import time

import keras
import numpy as np
import tensorflow as tf

import tbhandler as tb
from tbhandler.engine import Application

X = np.random.default_rng(0).normal(size=(22, 3)).astype(np.float32)
Y = X @ np.array([[1.0], [2.0], [3.0]], np.float32)


class Line(Application):
    def build(self, width: int = 4, outputs: int = 1, frozen: bool = False, prefix: str = ""):
        backbone = keras.layers.Dense(width, name=f"{prefix}backbone", trainable=not frozen)
        head = keras.layers.Dense(outputs, name=f"{prefix}head")
        self.model = keras.Sequential([keras.Input((3,)), backbone, head])
        self.summarised = []
        self.outputs_collector.add("mean_x", self.mean_x)

    def mean_x(self, outputs):
        self.summarised.append(len(outputs["x"]))
        return tf.reduce_mean(outputs["x"])

    def dataset(self, phase, start_step):
        return self.batches((X, Y), phase, start_step)

    def forward(self, batch, training):
        x, y = batch
        return {"loss": tf.reduce_mean((self.model(x) - y) ** 2), "x": x}


class Gan(Application):
    def build(self):
        self.generator = keras.Sequential([keras.layers.Dense(3), keras.layers.Dropout(0.1)])
        self.critic = keras.Sequential([keras.layers.Dense(1)])
        self.generator_optimizer = keras.optimizers.Adam(self.lr)
        self.critic_optimizer = keras.optimizers.RMSprop(self.lr)
        self.noise = keras.random.SeedGenerator(1)

    def checkpoint_objects(self):
        return super().checkpoint_objects() | {"noise": self.noise.state}

    def dataset(self, phase, start_step):
        return self.batches(X, phase, start_step) if phase == tb.TRAIN else None

    def train_step(self, real):
        with tf.GradientTape(persistent=True) as tape:
            fake = self.generator(keras.random.normal((4, 2), seed=self.noise), training=True)
            loss = tf.reduce_mean(tf.nn.softplus(-self.critic(fake)))
            critic_loss = tf.reduce_mean(tf.nn.softplus(-self.critic(real))) - loss
        self.minimize(loss, tape, self.generator, self.generator_optimizer)
        self.minimize(critic_loss, tape, self.critic, self.critic_optimizer)
        return {"loss": loss, "critic_loss": critic_loss}


class Trouble(tb.Handler):
    def __init__(self, app, at: int = 0, kind: str = "raise", pause: float = 0, **_unused):
        super().__init__(app)
        self.at, self.kind, self.pause = at, kind, pause

    def on_iter_started(self, app, iter_msg):
        time.sleep(self.pause)
        if self.kind == "ask":  # at steps that no setting foretells
            iter_msg.ops_to_run[tb.TF_SUMMARIES] = app.outputs_collector.variables()

    def on_iter_finished(self, app, iter_msg):
        if iter_msg.current_iter == self.at and self.kind.startswith("SIG"):
            self.at = None
            os.kill(os.getpid(), getattr(signal, self.kind))
        elif iter_msg.current_iter == self.at and iter_msg.is_validation:
            raise RuntimeError("trouble")


class StopAfterTwoRounds(tb.Handler):
    def __init__(self, app, history):
        super().__init__(app)
        self.history = history[tb.VALID]

    def on_iter_started(self, app, iter_msg):
        iter_msg.should_stop = len(self.history.get("loss", ())) == 2
