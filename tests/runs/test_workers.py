"""Jobs of two real workers on loopback."""

import json

import numpy as np
import pytest

from tests.engine.jobs import arguments, job, with_handler
from tests.support.logs import curve, names, steps
from tests.support.processes import finish, free_port, run_code, script, start, torchrun


def assert_same_curves(one, other):
    for phase in ("training", "validation"):
        for tag in ("loss", "mean_x", "gradient_norm"):
            found, expected = (curve(f"{logs}/logs/0/{phase}", tag) for logs in (one, other))
            np.testing.assert_allclose(found, expected, 1e-3, 1e-5, err_msg=f"{phase} {tag}")


def test_multi_worker_tensorflow_through_a_kill_and_a_resume():
    keys = {"starting_iter": -1, "max_iter": 42, "batch_size": 4, "tensorboard_log_weights": True}

    def launch(*chiefs_own):
        cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
        return [
            start(
                *("-m", "tbhandler", *arguments("SYSTEM.strategy=multi_worker", *own, **keys)),
                env={"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})},
            )
            for own, task in (
                (chiefs_own, {"type": "worker", "index": 0}),
                ((), {"type": "worker", "index": 1}),
            )
        ]

    chief, other = launch(*with_handler("Trouble", at=27, kind="SIGKILL"))
    try:
        finish(chief, -9)
    finally:
        other.kill()
    finish(other, None)
    assert steps("out/logs/0/training")[-1] == 25
    chief, other = launch(*with_handler("Trouble", kind="ask"))
    try:
        assert "logs are in" in finish(chief).stdout and "logs are in" not in finish(other).stdout
    finally:
        other.kill()
    assert names("out/logs") == names("out/models") == ["0"]
    job("SYSTEM.model_dir=alone", **keys)
    assert steps("out/logs/0/training") == [*range(5, 41, 5), 42]
    assert_same_curves("out", "alone")


def test_mirrored_replicas_are_reduced():
    code = """
        import tensorflow as tf
        from tests.engine.jobs import job
        (cpu,) = tf.config.list_physical_devices("CPU")
        three = [tf.config.LogicalDeviceConfiguration()] * 3
        tf.config.set_logical_device_configuration(cpu, three)
        keys = {"batch_size": 21, "tensorboard_log_weights": True}
        job("SYSTEM.model_dir=alone", **keys)
        plain = tf.distribute.MirroredStrategy
        tf.distribute.MirroredStrategy = lambda: plain(["CPU:0", "CPU:1", "CPU:2"])
        job("SYSTEM.strategy=mirrored", **keys)
    """
    run_code(code)
    assert_same_curves("out", "alone")


def test_torchrun_through_a_kill_and_a_resume():
    worker = script("""
        import torch, torch.distributed as distributed
        saved = torch.load("saved.pt") if os.path.exists("saved.pt") else {"step": 0}
        log = tb.LoopLogger("out", saved["step"], tensorboard_every_n=1)
        distributed.init_process_group("gloo")
        tb.Run("by_hand").close()
        for step in range(saved["step"] + 1, 21):
            loss = torch.tensor(step + distributed.get_rank() * 2.0)
            distributed.all_reduce(loss)
            log.training(step, {"loss": loss / 2})
            if step == 10 and distributed.get_rank() == 0:
                torch.save({"step": step}, "saved.pt")
            if step == 15 and not saved["step"]:
                distributed.barrier()
                os.kill(os.getpid(), 9)
        distributed.destroy_process_group()
    """)
    for status in (1, 0):
        torchrun(worker, status)
    assert names("out/logs") == ["0"] and names("by_hand/logs") == ["0", "1"]
    assert curve("out") == [(step, step + 1) for step in range(1, 21)]


@pytest.mark.parametrize(
    "joining",
    [
        "import jax; jax.distributed.initialize(address, 2, rank)",
        "import torch.distributed as d; "
        "d.init_process_group('gloo', f'tcp://{address}', None, 2, rank)",
    ],
    ids=["jax", "torch"],
)
def test_an_initialised_framework_gives_the_rank(joining):
    if "jax" in joining:
        pytest.importorskip("jax", "0.5", reason="an older one cannot say whether it has joined")
    worker = script(f"""
        address, rank = sys.argv[1], int(sys.argv[2])
        {joining}
        with tb.Run("out") as run:
            run.training.write(1, {{"loss": rank}})
    """)
    address = f"127.0.0.1:{free_port()}"
    for process in [start(worker, address, rank) for rank in range(2)]:
        finish(process)
    assert names("out/logs") == ["0"] and curve("out") == [(1, 0)]
