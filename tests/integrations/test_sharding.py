"""Weights that are spread over two real workers."""

import numpy as np
import pytest

import tbhandler as tb
from tests.support.logs import names, steps, values
from tests.support.processes import finish, script, start, torchrun

WORKER = """
    import lightning, torch, torch.distributed as distributed
    from ignite.engine import Engine
    from lightning.pytorch.strategies import ModelParallelStrategy
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
    from tbhandler.integrations.ignite import attach
    from tbhandler.integrations.lightning import TensorBoardLogger

    distributed.init_process_group("gloo")
    options = {"tensorboard_every_n": 2, "tensorboard_log_weights": True}
    x = torch.arange(12.0).reshape(4, 3) / 10

    def network():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 1))

    def update(model, optimizer):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1e9)
        optimizer.step()
        return {"loss": loss, "norm": norm}

    def loop(folder, model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with tb.LoopLogger(folder, **options) as log:
            for step in range(1, 5):
                log.training(step, update(model, optimizer), weights=model)

    loop("whole", network())
    loop("loop", fully_shard(network()))
    loop("fsdp1", FullyShardedDataParallel(network(), device_id=torch.device("cpu")))

    model = fully_shard(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    attach(trainer := Engine(lambda *_: update(model, optimizer)), model_dir="ignite", **options)
    trainer.run(range(4))

    class Module(lightning.LightningModule):
        def configure_model(self):
            self.layers = fully_shard(network(), mesh=self.device_mesh["data_parallel"])

        def training_step(self, batch):
            return self.layers(x).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    lightning.Trainer(
        logger=TensorBoardLogger("lightning", **options), max_steps=4, accelerator="cpu", devices=2,
        strategy=ModelParallelStrategy(2, 1), enable_checkpointing=False, enable_progress_bar=False,
    ).fit(Module(), [0] * 4)
"""


def test_fsdp2_gives_whole_histograms_and_fsdp1_a_warning():
    pytest.importorskip("lightning", "2.4", reason="an older one has no strategy for FSDP2")
    said = torchrun(script(WORKER)).stderr
    norms, histograms = values("whole", "norm"), tb.read_histograms("whole")
    assert len(norms) == 2 and len(histograms) == 16
    for folder in ("loop", "ignite", "lightning"):
        assert names(f"{folder}/logs") == ["0"]
        assert values(folder, "gradient_norm") == pytest.approx(norms, 1e-5)
        assert folder == "lightning" or values(folder, "norm") == pytest.approx(norms, 1e-5)
        for found, expected in zip(tb.read_histograms(folder), histograms, strict=True):
            np.testing.assert_allclose(found.value, expected.value, 1e-4, 1e-6)
    assert steps("fsdp1") == [2, 4] and not steps("fsdp1", "gradient_norm")
    assert (
        not tb.read_histograms("fsdp1")
        and said.count("was not written") == said.count("FSDP1") == 2
    )


def test_a_logger_made_before_fabric_launches_its_workers():
    worker = script("""
        import lightning
        log = tb.LoopLogger("out")
        fabric = lightning.Fabric(accelerator="cpu", devices=2)
        fabric.launch()
        log.training(20, {"loss": fabric.global_rank})
        fabric.barrier()
    """)
    finish(start(worker))
    assert names("out/logs") == ["0"] and values("out") == [0]
