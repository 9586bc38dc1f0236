import os
from pathlib import Path

import numpy as np
import pytest

from tests.engine.jobs import arguments
from tests.support.board import on_both_loaders
from tests.support.logs import curve, names
from tests.support.processes import run_code


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks, to import TensorFlow only once")
def test_killed_at_random_moments_and_resumed_twenty_times():
    code = """
        import random, threading
        import tests.engine.applications
        from tbhandler.cli import main

        def attempt(arguments, kill_after):
            if os.fork():
                return os.waitstatus_to_exitcode(os.wait()[1])
            timer = threading.Timer(kill_after, os.kill, (os.getpid(), 9))
            signal = tb.ITER_FINISHED if kill_after else tb.GRAPH_CREATED
            signal.connect(lambda *_, **__: timer.ident or timer.start(), weak=False)
            os._exit(main(arguments))

        rng = random.Random(0)
        for kill_after in (0.0, 0.001, *(rng.uniform(0.02, 0.25) for _ in range(18))):
            assert attempt(sys.argv[1:], kill_after) == -9
        assert attempt(sys.argv[1:], 999) == 0
        assert attempt([*sys.argv[1:], "--set=SYSTEM.model_dir=unbroken"], 999) == 0
    """
    keys = {"max_iter": 4000, "save_every_n": 7, "validation_every_n": 35, "max_checkpoints": 3}
    run_code(code, *arguments(starting_iter=-1, **keys))
    run = max(names("out/logs"), key=int)
    assert len(names(f"out/logs/{run}/training")) > 5
    assert names(f"out/models/{run}") == ["step-3990.npz", "step-3997.npz", "step-4000.npz"]
    for path in Path("out/models").rglob("*.npz"):
        with np.load(path) as checkpoint:
            assert all(checkpoint[key].size for key in checkpoint)

    def check(board):
        for phase in ("training", "validation"):
            assert board.curve(f"{run}/{phase}") == curve(f"unbroken/logs/0/{phase}")
        assert board.steps(f"{run}/training") == list(range(5, 4001, 5))
        assert board.steps(f"{run}/validation") == [*range(35, 4001, 35), 4000]

    on_both_loaders("out/logs", check)
