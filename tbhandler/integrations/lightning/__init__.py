"""The handler in Lightning: `Trainer(logger=TensorBoardLogger("out"))`, or as a callback."""

from tbhandler.integrations.lightning.logger import TensorBoardCallback, TensorBoardLogger

__all__ = ["TensorBoardCallback", "TensorBoardLogger"]
