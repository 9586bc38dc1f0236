"""A small TensorFlow training loop. TensorFlow loads only once a job's settings are checked."""

from tbhandler.engine.application import Application
from tbhandler.engine.driver import Outcome, train

__all__ = ["Application", "Outcome", "train"]
