"""One tiny training, which every bridge's framework runs and NumPy works out by itself."""

from dataclasses import dataclass, field

import numpy as np

BATCH, BATCHES, RATE = 2, 6, 0.05
_rng = np.random.default_rng(0)
X, VALID_X = (_rng.normal(size=(n, 3)).astype(np.float32) for n in (BATCH * BATCHES, 5))
Y, VALID_Y = (x.sum(1, keepdims=True) for x in (X, VALID_X))
BODY, HEAD = (_rng.normal(size=shape).astype(np.float32) / 2 for shape in ((3, 2), (2, 1)))


@dataclass
class Recipe:
    """Each epoch is validated, and saved under `saves`. `resume` is a saved epoch."""

    epochs: int = 2
    accumulation: int = 1
    frozen: bool = False
    interrupt_after: int | None = None
    resume: int = 0
    saves: str = "saves"
    options: dict = field(default_factory=dict)

    @property
    def bridge_options(self):
        return {"tensorboard_every_n": 4} | self.options

    def expected(self):
        """By step: the training loss, the head's gradient, and the validation loss."""
        body, head = BODY.astype(float), HEAD.astype(float)
        losses, gradients, validation = {}, {}, {}
        size, self.last_batch_losses = BATCH * self.accumulation, {}
        for _ in range(self.epochs):
            for x, y in zip(X.reshape(-1, size, 3), Y.reshape(-1, size, 1), strict=True):
                step, error = len(losses) + 1, x @ body @ head - y
                losses[step], slope = np.mean(error**2), 2 * error / size
                self.last_batch_losses[step] = np.mean(error[-BATCH:] ** 2)
                gradients[step] = (x @ body).T @ slope
                body = body - RATE * x.T @ slope @ head.T * (not self.frozen)
                head = head - RATE * gradients[step]
            validation[step] = np.mean((VALID_X @ body @ head - VALID_Y) ** 2)
        return losses, gradients, validation
