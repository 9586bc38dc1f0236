"""An application's compiled steps, and their outputs over all replicas."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tbhandler.common.errors import ConfigError
from tbhandler.engine.application import Application, tracing
from tbhandler.runs.phases import TRAIN, VALID
from tbhandler.summaries.gather import flatten


class Result(NamedTuple):
    """Still on the devices. `gradients`, if they are to be logged, go with `Steps.trained`.

    `scalars` and `size` are those of the whole batch, over all replicas and workers.
    """

    scalars: dict[str, Any]
    batches: dict[str, Any]
    size: Any
    gradients: list[Any]


class Steps:
    """Tracing happens here, so every variable exists before a checkpoint is restored."""

    def __init__(
        self, app: Application, strategy: Any, start_step: int, *, validates: bool, gradients: bool
    ) -> None:
        self._app = app
        self._strategy = strategy
        self._keeps_gradients = gradients
        self.trained: list[Any] = []
        self._is_distributed = strategy is not tf.distribute.get_strategy()
        training = app.dataset(TRAIN, start_step)
        if not isinstance(training, tf.data.Dataset):
            raise ConfigError(f"dataset() gave a {type(training).__name__}, not a tf.data.Dataset")
        self._batches = iter(self._distribute(training.repeat().prefetch(2)))
        self.train = tf.function(self._train).get_concrete_function()
        self.scalar_names = list(self.train.structured_outputs.scalars)
        validation = app.dataset(VALID, start_step) if validates else None
        self.validates = validation is not None
        if validation is not None:
            self.validation_is_endless = validation.cardinality() == tf.data.INFINITE_CARDINALITY
            self._validation = self._distribute(validation)
            spec = self._validation.element_spec
            self.validate = tf.function(self._validate).get_concrete_function(spec)
            self.scalar_names += self.validate.structured_outputs.scalars

    def validation_batches(self, most: int) -> Iterator[tuple[Any, bool]]:
        """Each batch, and whether it is the round's last."""
        end = object()
        batches = itertools.chain(itertools.islice(self._validation, most or None), [end])
        return ((batch, following is end) for batch, following in itertools.pairwise(batches))

    def combine(self, result: Result, *, across_workers: bool) -> Result:
        """One result from the replicas': joined batches and summed gradients.

        With `across_workers`, every worker must make this call. Without it, only ours count.
        """
        if not self._is_distributed:
            return result

        def join(value: Any, *, stacking: bool) -> Any:
            if stacking:
                value = self._strategy.run(lambda part: part[None], args=(value,))
            if across_workers:
                return self._strategy.gather(value, axis=0)
            return tf.concat(self._strategy.experimental_local_results(value), 0)

        batches = {
            name: join(value, stacking=False) for name, value in sorted(result.batches.items())
        }
        gradients = [tf.reduce_sum(join(value, stacking=True), 0) for value in result.gradients]
        return result._replace(batches=batches, gradients=gradients)

    def _train(self) -> Result:
        return self._run(next(self._batches), training=True)

    def _validate(self, batch: Any) -> Result:
        return self._run(batch, training=False)

    def _run(self, batch: Any, *, training: bool) -> Result:
        result = self._strategy.run(self._on_replica, args=(batch, training))
        # Every replica has the same of these.
        scalars, size = self._strategy.experimental_local_results((result.scalars, result.size))[0]
        return result._replace(scalars=scalars, size=size)

    def _on_replica(self, batch: Any, training: bool) -> Result:
        tracing.gradients = [] if training and self._keeps_gradients else None
        outputs = self._app.train_step(batch) if training else self._app.validation_step(batch)
        if not isinstance(outputs, Mapping):
            raise ConfigError(f"a step gave a {type(outputs).__name__}, not its outputs by name")
        tensors = {name: tf.convert_to_tensor(value) for name, value in flatten(outputs).items()}
        first = next((part for part in tf.nest.flatten(batch) if part.shape.rank != 0), None)
        size = tf.constant(1) if first is None else tf.shape(first)[0]
        applied, tracing.gradients = tracing.gradients or [], None
        if applied:
            self.trained = [variable for _, variable in applied]
        scalars = {name: tensor for name, tensor in tensors.items() if tensor.shape.rank == 0}
        batches = {name: tensor for name, tensor in tensors.items() if name not in scalars}
        if self._is_distributed:
            scalars, size = _means_over_replicas(scalars, size)
        return Result(scalars, batches, size, [gradient for gradient, _ in applied])

    def _distribute(self, dataset: Any) -> Any:
        if not self._is_distributed:
            return dataset
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
        return self._strategy.experimental_distribute_dataset(dataset.with_options(options))


def _means_over_replicas(scalars: dict[str, Any], size: Any) -> tuple[dict[str, Any], Any]:
    """Weighted by batch size, and the whole batch's size. They cross as one small vector."""
    names = sorted(name for name, scalar in scalars.items() if scalar.dtype != tf.string)
    own = tf.stack([1.0, *(tf.cast(scalars[name], tf.float32) for name in names)])
    # A replica with no examples has a mean of NaN.
    weighted = tf.math.multiply_no_nan(own, tf.cast(size, tf.float32))
    total_size, *sums = tf.unstack(tf.distribute.get_replica_context().all_reduce("SUM", weighted))
    means = {name: total / total_size for name, total in zip(names, sums, strict=True)}
    return scalars | means, total_size
