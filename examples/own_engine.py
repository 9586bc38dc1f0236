"""An engine that sends blinker's signals, and whose INI file puts it into TensorBoard."""

import configparser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from blinker import signal

import tbhandler

ini, config = Path(__file__).with_suffix(".ini"), configparser.ConfigParser()
config.read(ini)
engine, rng = SimpleNamespace(weights=np.zeros(3)), np.random.default_rng(0)
tbhandler.handlers_from_ini(ini, app=engine)  # the only line that knows of tbhandler

signal("graph_created").send(engine, iter_msg=None)
try:
    for step in range(1, config.getint("TRAINING", "max_iter") + 1):
        for phase in ["training", "validation"] if step % 50 == 0 else ["training"]:
            message = SimpleNamespace(current_iter=step, phase=phase)
            signal("iteration_started").send(engine, iter_msg=message)
            x = rng.normal(size=(32, 3))
            error = x @ (engine.weights - [1, 2, 3]) + rng.normal(0, 0.1, len(x))
            if phase == "training":
                engine.weights -= config.getfloat("SOLVER", "rate") * x.T @ error / len(x)
            message.step_values = {"loss": np.mean(error**2)}
            signal("iteration_finished").send(engine, iter_msg=message)
finally:
    signal("session_finished").send(engine, iter_msg=None)
