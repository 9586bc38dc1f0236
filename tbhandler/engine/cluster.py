"""The devices and workers of a job, and what they must agree on."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tbhandler.common.errors import ConfigError, TbHandlerError, require
from tbhandler.config.options import MIRRORED, MULTI_WORKER
from tbhandler.runs.ranks import detect_chief

_MESSAGE_BYTES = 4096
_VOTE_EVERY_N = 10


class Cluster:
    """With several workers, each must call `share` and `agrees_to_stop` at the same points."""

    def __init__(self, strategy_name: str) -> None:
        self._strategy_name = strategy_name
        self.has_workers = strategy_name == MULTI_WORKER
        self.is_chief = detect_chief() if self.has_workers else True

    @cached_property
    def strategy(self) -> Any:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        tf, keras = require("tensorflow", "tensorflow"), require("keras", "tensorflow")
        if keras.backend.backend() != "tensorflow":
            raise ConfigError(f"Keras runs on {keras.backend.backend()} here, not on TensorFlow")
        if self.has_workers:
            return tf.distribute.MultiWorkerMirroredStrategy()
        if self._strategy_name == MIRRORED:
            return tf.distribute.MirroredStrategy()
        return tf.distribute.get_strategy()

    def share(self, decide: Callable[[], Any]) -> Any:
        """What the chief decides, as JSON's types, on every worker. They share its error too."""
        if not self.has_workers:
            return decide()
        message = b""
        if self.is_chief:
            try:
                message = json.dumps({"result": decide()}).encode()
            except TbHandlerError as error:
                message = json.dumps({"error": str(error)[: _MESSAGE_BYTES // 8]}).encode()
        codes = self._highest(np.frombuffer(message.ljust(_MESSAGE_BYTES, b"\0"), np.uint8))
        answer = json.loads(codes.astype(np.uint8).tobytes().rstrip(b"\0"))
        if "error" in answer:
            raise TbHandlerError(answer["error"])
        return answer["result"]

    def agrees_to_stop(self, step: int, wish: int) -> int:
        """The highest of the workers' reasons to stop, or 0. They vote only now and then."""
        if not self.has_workers:
            return wish
        return 0 if step % _VOTE_EVERY_N else int(self._highest(np.array([wish]))[0])

    def _highest(self, numbers: np.ndarray) -> np.ndarray:
        import tensorflow as tf

        distribute = self.strategy.experimental_distribute_values_from_function
        rows = distribute(lambda _: tf.constant(numbers[None], tf.float32))
        return np.asarray(self.strategy.gather(rows, axis=0)).max(axis=0)
