"""The handler in NiftyNet, where `event_handler` lists it by its dotted path."""

from niftynet.engine import signal

from tbhandler.handler import logger


class TensorBoardLogger(logger.TensorBoardLogger):
    """The same handler, hearing NiftyNet's own signals."""

    signals = signal
