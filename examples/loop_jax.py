"""A hand-written JAX loop, with results per epoch."""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_digits

import tbhandler as tb

x, y = load_digits(return_X_y=True)
training, validation = (x[:1400] / 16, y[:1400]), (x[1400:] / 16, y[1400:])
weights = {"kernel": jnp.zeros((64, 10)), "bias": jnp.zeros(10)}


@jax.jit
def loss_of(weights, x, y):
    scores = jax.nn.log_softmax(x @ weights["kernel"] + weights["bias"])
    return -scores[jnp.arange(len(y)), y].mean()


with tb.LoopLogger("runs/jax") as log:
    for epoch in range(1, 31):
        loss, gradients = jax.value_and_grad(loss_of)(weights, *training)
        weights = jax.tree.map(lambda weight, gradient: weight - gradient, weights, gradients)
        held_out = {"loss": loss_of(weights, *validation)}
        log.epoch(epoch, {"loss": loss}, held_out, weights=weights, gradients=gradients)
