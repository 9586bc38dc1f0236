"""What a user writes: a model, its input and its loss."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

from tbhandler.protocol.collector import OutputsCollector
from tbhandler.runs.phases import TRAIN

# Where `minimize` leaves gradients to be logged. Each replica traces in a thread of its own.
tracing = threading.local()


class Application:
    """Override `build`, `dataset` and `forward`. The engine sends its signals as this object.

    A step's outputs are tensors by name. Each single number among them is logged; the others are
    batches, for the functions in `outputs_collector` to summarise when a summary is due.
    """

    model: Any = None
    optimizer: Any = None
    graph: Any = None
    run_settings: Any = None
    # The last step whose update and summaries are all done. It is None while one is under way.
    completed_iter: int | None = None

    def __init__(self, *, lr: float, batch_size: int, seed: int) -> None:
        self.lr = lr
        self.batch_size = batch_size
        self.seed = seed
        self.outputs_collector = OutputsCollector()

    def build(self) -> None:
        """Make `self.model`, and `self.optimizer` unless Adam will do.

        Its parameters are the other keys of the INI file's [APPLICATION].
        """
        raise NotImplementedError(f"{type(self).__name__} needs a build method")

    def dataset(self, phase: str, start_step: int) -> Any:
        """A `tf.data.Dataset` of batches, or None for no validation.

        Training has already had `start_step` batches, and repeats a dataset that ends.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a dataset method")

    def forward(self, batch: Any, training: bool) -> Mapping[str, Any]:
        """A batch's outputs, among them its mean "loss"."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def train_step(self, batch: Any) -> Mapping[str, Any]:
        """One update. An application with several models overrides this, using `minimize`."""
        import tensorflow as tf

        with tf.GradientTape() as tape:
            outputs = self.forward(batch, training=True)
        self.minimize(outputs["loss"], tape, self.model, self.optimizer)
        return outputs

    def validation_step(self, batch: Any) -> Mapping[str, Any]:
        return self.forward(batch, training=False)

    def checkpoint_objects(self) -> Mapping[str, Any]:
        """What to save, by name: by default each model, optimizer and variable in an attribute."""
        import keras
        import tensorflow as tf

        kinds = (keras.Layer, keras.Optimizer, keras.Variable, tf.Module, tf.Variable)
        return {name: value for name, value in vars(self).items() if isinstance(value, kinds)}

    def minimize(self, loss: Any, tape: Any, model: Any, optimizer: Any) -> None:
        """Update a model against a batch's mean loss, rightly scaled for the replicas."""
        import keras
        import tensorflow as tf

        variables = model.trainable_variables
        share = tf.ones_like(loss) / tf.distribute.get_strategy().num_replicas_in_sync
        loss_scale = optimizer.scale_loss(tf.ones_like(loss))
        gradients = tape.gradient(loss, variables, output_gradients=share * loss_scale)
        pairs = [(g, v) for g, v in zip(gradients, variables, strict=True) if g is not None]
        if not optimizer.built:  # outside the trace, where an older Keras cannot mirror them
            with tf.init_scope(), keras.name_scope(optimizer.name, caller=optimizer):
                optimizer.build([variable for _, variable in pairs])
        optimizer.apply_gradients(pairs)
        if getattr(tracing, "gradients", None) is not None:
            for gradient, variable in pairs:
                unscaled = tf.convert_to_tensor(gradient) / tf.cast(loss_scale, gradient.dtype)
                tracing.gradients.append((unscaled, variable))

    def batches(self, arrays: Any, phase: str, start_step: int) -> Any:
        """A dataset of arrays in memory. Training shuffles each epoch, and resumes exactly."""
        import tensorflow as tf

        arrays = tf.nest.map_structure(tf.convert_to_tensor, arrays)
        count = len(tf.nest.flatten(arrays)[0])
        size = min(self.batch_size, count)
        if phase != TRAIN:
            indices = tf.data.Dataset.range(count).batch(size)
        else:
            steps = count // size

            def one_epoch(epoch: Any) -> Any:
                order = tf.random.experimental.stateless_shuffle(
                    tf.range(count), (self.seed, epoch)
                )
                return tf.data.Dataset.from_tensor_slices(
                    tf.reshape(order[: steps * size], (steps, size))
                )

            epochs = tf.data.Dataset.counter(start_step // steps)
            indices = epochs.flat_map(one_epoch).skip(start_step % steps)
        return indices.map(lambda i: tf.nest.map_structure(lambda a: tf.gather(a, i), arrays))
