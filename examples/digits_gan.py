"""A small GAN on the digits: two models, two optimizers, and grids of samples.

tbhandler train configs/digits_gan.ini
"""

import keras
import tensorflow as tf

import tbhandler as tb
from tbhandler.engine import Application
from tbhandler.engine.digits import load_digits


def network(name, inputs, outputs, activation=None):
    hidden = [keras.layers.Dense(128, activation="leaky_relu") for _ in range(2)]
    layers = [keras.Input((inputs,)), *hidden, keras.layers.Dense(outputs, activation)]
    return keras.Sequential(layers, name=name)


class Gan(Application):
    def build(self, noise_size: int = 16):
        self.noise_size = noise_size
        self.generator = network("generator", noise_size, 64, "sigmoid")
        self.critic = network("critic", 64, 1)
        self.generator_optimizer = keras.optimizers.Adam(self.lr, beta_1=0.5)
        self.critic_optimizer = keras.optimizers.Adam(self.lr, beta_1=0.5)
        self.outputs_collector.add("samples", self.samples, tb.HEAVY_SUMMARIES)

    def samples(self, outputs):
        same_noise = tf.random.stateless_normal((64, self.noise_size), (0, 0))
        return tb.Grid(tf.reshape(self.generator(same_noise), (-1, 8, 8)), padding=1)

    def dataset(self, phase, start_step):
        pictures = load_digits()[phase][0].reshape(-1, 64)
        return self.batches(pictures, phase, start_step) if phase == tb.TRAIN else None

    def train_step(self, real):
        noise = tf.random.normal((tf.shape(real)[0], self.noise_size))
        with tf.GradientTape(persistent=True) as tape:
            fake_score, real_score = self.critic(self.generator(noise)), self.critic(real)
            generator_loss = tf.reduce_mean(tf.nn.softplus(-fake_score))
            critic_loss = tf.reduce_mean(tf.nn.softplus(fake_score) + tf.nn.softplus(-real_score))
        self.minimize(generator_loss, tape, self.generator, self.generator_optimizer)
        self.minimize(critic_loss, tape, self.critic, self.critic_optimizer)
        return {"loss": {"generator": generator_loss, "critic": critic_loss}}
