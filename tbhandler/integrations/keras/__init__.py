"""The handler in Keras, on any back end: `fit(..., callbacks=[TensorBoardCallback("out")])`."""

from tbhandler.common.errors import require

require("keras", "keras")

from tbhandler.integrations.keras.callback import TensorBoardCallback  # noqa: E402

__all__ = ["TensorBoardCallback"]
