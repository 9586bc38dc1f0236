import numpy as np
import pytest

import tbhandler as tb
from tests.support.logs import curve, has_graph, names, steps

TRAINING = "out/logs/0/training"


def test_steps_are_written_every_n_and_the_last_too():
    with tb.LoopLogger("out", tensorboard_every_n=4) as log:
        for step in range(1, 11):
            log.training(step, {"loss": step})
            if step == 5:
                log.validation(step, {"loss": 0.5})
    assert curve(TRAINING) == [(4, 4), (8, 8), (10, 10)]
    assert curve("out/logs/0/validation") == [(5, 0.5)]
    with pytest.raises(ValueError, match="closed"):
        log.training(11, {"loss": 1})


def test_epochs_are_always_written_and_resume_their_own_run():
    with tb.LoopLogger("out") as first:
        for epoch in range(3):
            first.epoch(epoch, {"loss": 1}, {"loss": 1})
    tb.LoopLogger("out").close()
    with tb.LoopLogger("out", 1, continues=first.reference) as log:
        log.epoch(1, {"loss": 2}, {"loss": 2})
    assert curve("out/logs/0") == [(0, 1), (1, 2)] * 2 and names("out/logs") == ["0", "1"]


def test_weights_and_gradients_as_a_tree():
    with tb.LoopLogger("out", tensorboard_every_n=1) as log:
        tree = {"layer": [np.array([3.0]), np.array([4.0])]}
        log.training(1, {}, weights=tree, gradients=tree)
    tags = [record.tag for record in tb.read_histograms("out")]
    assert tags == [f"{kind}/layer/{n}" for kind in ("weights", "gradients") for n in (0, 1)]
    assert curve("out", "gradient_norm") == [(1, 5)]


def test_host_reads_of_a_pytorch_loop():
    import torch
    from torch.overrides import TorchFunctionMode

    class Reads(TorchFunctionMode):
        def __init__(self):
            super().__init__()
            self.names = []

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in (
                "item",
                "tolist",
                "numpy",
                "__float__",
                "__bool__",
                "__array__",
            ):
                self.names.append(function.__name__)
            return function(*args, **(kwargs or {}))

    model = torch.nn.Linear(2, 1)
    model(torch.ones(2)).backward()
    graph = tb.Graph(model, torch.ones(2))
    reads = {}
    with tb.LoopLogger(
        "out", tensorboard_every_n=2, tensorboard_heavy_every_n=4, graph=graph
    ) as log:
        for step in range(1, 5):
            scalars = {
                tag: torch.ones((), dtype=kind) for tag, kind in (("loss", None), ("n", int))
            }
            with Reads() as counted:
                log.training(step, scalars, weights=model)
            reads[step] = sorted(counted.names)
    assert reads == {1: [], 2: ["tolist"], 3: [], 4: ["numpy"] * 4 + ["tolist"]}
    assert steps("out", "gradient_norm") == [4] and has_graph(TRAINING)


def test_a_misspelt_option_raises_at_once():
    with pytest.raises(tb.ConfigError, match="did you mean tensorboard_every_n"):
        tb.LoopLogger("out", tensorboard_every=5)


def test_another_handler_hears_every_step():
    class Listener(tb.Handler):
        def on_iter_finished(self, app, iter_msg):
            heard.append(iter_msg.current_iter)

    heard = []
    Listener()
    with tb.LoopLogger("out") as log:
        for step in (1, 2, 3):
            log.training(step, {"loss": 1})
    assert heard[:3] == [1, 2, 3]


def test_typed_values_follow_the_heavy_cadence():
    with tb.LoopLogger("out", tensorboard_every_n=2, tensorboard_heavy_every_n=5) as log:
        for step in range(1, 12):
            log.training(step, {"loss": 1, "sample": {"text": "words"}})
        log.epoch(12, {"sample/text": "always"})
    assert [record.step for record in tb.read_text("out", "sample/text")] == [5, 10, 12]
    assert steps(TRAINING) == [2, 4, 6, 8, 10]
