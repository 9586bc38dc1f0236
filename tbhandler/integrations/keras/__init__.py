"""The handler in Keras, on any back end: `fit(..., callbacks=[TensorBoardCallback("out")])`."""

from tbhandler.errors import require

require("keras", "keras")

from tbhandler.integrations.keras.callback import TensorBoardCallback  # noqa: E402

__all__ = ["TensorBoardCallback"]
