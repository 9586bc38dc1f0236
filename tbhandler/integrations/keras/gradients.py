"""Catching the gradients on their way to a Keras optimizer, inside the compiled step."""

from __future__ import annotations

import sys
from typing import Any

import keras
from keras import ops


def can_tap_gradients() -> bool:
    """An older JAX has no memory that a compiled step may write to."""
    return keras.backend.backend() != "jax" or hasattr(sys.modules["jax"], "new_ref")


class GradientTap:
    """Keeps the gradients of the latest update: unscaled, and averaged over accumulated batches."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._optimizer = optimizer = model.optimizer
        self._buffers: dict[int, Any] = {}
        self._applied: set[int] = set()
        self._backend = keras.backend.backend()
        self._method = "stateless_apply" if self._backend == "jax" else "apply"
        vars(optimizer).pop(self._method, None)  # left by an interrupt
        self._apply = getattr(optimizer, self._method)
        for variable in model.trainable_variables:
            self._buffer(variable)
        vars(optimizer)[self._method] = self._on_jax if self._backend == "jax" else self._on_others
        model.make_train_function(force=True)

    def remove(self) -> None:
        vars(self._optimizer).pop(self._method, None)
        self._model.make_train_function(force=True)

    def gradient_of(self, variable: Any) -> Any:
        if id(variable) not in self._applied:
            return None
        buffer = self._buffers[id(variable)]
        return buffer[...] if self._backend == "jax" else buffer

    def _on_others(self, gradients: Any, trainable_variables: Any = None) -> Any:
        self._keep(gradients, trainable_variables or self._model.trainable_variables)
        return self._apply(gradients, trainable_variables)

    def _on_jax(self, optimizer_variables: Any, gradients: Any, trainable_variables: Any) -> Any:
        state = list(zip(self._optimizer.variables, optimizer_variables, strict=True))
        with keras.StatelessScope(state):
            self._keep(gradients, self._model.trainable_variables)
        return self._apply(optimizer_variables, gradients, trainable_variables)

    def _keep(self, gradients: Any, variables: Any) -> None:
        inner = getattr(self._optimizer, "inner_optimizer", self._optimizer)
        batches = inner.gradient_accumulation_steps or 1
        scale = self._optimizer.scale_loss(ops.ones(())) * batches
        for gradient, variable in zip(gradients, variables, strict=True):
            if gradient is not None:
                buffer = self._buffer(variable)
                share = ops.cast(ops.convert_to_tensor(gradient, sparse=False), "float32") / scale
                if batches > 1:
                    is_first = ops.equal(ops.mod(inner.variables[0], batches), 0)
                    share = ops.where(is_first, share, share + buffer[...])
                if self._backend == "tensorflow":
                    buffer.assign(share)
                else:
                    buffer[...] = share
                self._applied.add(id(variable))

    def _buffer(self, variable: Any) -> Any:
        """Memory that a compiled step may write to, and that no checkpoint holds."""
        if id(variable) not in self._buffers:
            self._buffers[id(variable)] = self._new_buffer(variable)
        return self._buffers[id(variable)]

    def _new_buffer(self, variable: Any) -> Any:
        shape = variable.shape
        if self._backend == "jax":
            import jax

            return jax.new_ref(jax.numpy.zeros_like(variable.value, "float32"))  # on its devices
        if self._backend == "tensorflow":
            import tensorflow as tf

            with tf.init_scope(), self._model.distribute_strategy.scope():
                return tf.Variable(
                    tf.zeros(shape),
                    trainable=False,
                    synchronization=tf.VariableSynchronization.ON_READ,
                    aggregation=tf.VariableAggregation.SUM,
                )
        return ops.zeros(shape, "float32")
