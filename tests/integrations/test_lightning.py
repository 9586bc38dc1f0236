"""What is particular to Lightning."""

from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision

import tbhandler as tb
from tbhandler.integrations.lightning import TensorBoardCallback, TensorBoardLogger
from tests.integrations import with_lightning as kit
from tests.support.board import on_both_loaders
from tests.support.logs import curve, events, has_graph, names, steps, values
from tests.support.processes import run_code

pytestmark = pytest.mark.filterwarnings("ignore")
TRAINING, VALIDATION, TEST = (f"out/logs/0/{phase}" for phase in (tb.TRAIN, tb.VALID, tb.TEST))


@pytest.fixture(params=["logger", "callback"])
def trainer(request, warnings):
    def make(*callbacks, every_n=2, weights=False, **arguments):
        options = {"tensorboard_every_n": every_n, "tensorboard_log_weights": weights}
        if request.param == "logger":
            return kit.trainer(*callbacks, logger=TensorBoardLogger("out", **options), **arguments)
        return kit.trainer(*callbacks, TensorBoardCallback("out", **options), **arguments)

    yield make
    assert not [
        r for r in request.getfixturevalue("caplog").get_records("call") if r.name == "tbhandler"
    ]


class Scored(kit.Module):
    def test_step(self, batch):
        self.log("test_loss", (self.model(batch[0]) - batch[1]).square().mean())


def test_a_metric_called_after_the_model_and_a_state_kept_in_forward(trainer):
    class Module(kit.Module):
        def __init__(self):
            super().__init__()
            self.error, self.h = torchmetrics.MeanAbsoluteError(), torch.zeros(2, 1)

        def forward(self, x):
            output = self.model(x) + self.h / 10
            self.h = output.detach()
            return output

        def training_step(self, batch):
            self.log("error", self.error(output := self(batch[0]), batch[1]))
            return (output - batch[1]).square().mean()

    with_us, without_us = Module(), Module()
    trainer(max_epochs=1).fit(with_us, kit.loaders()[0])
    kit.trainer(max_epochs=1).fit(without_us, kit.loaders()[0])
    assert torch.equal(with_us.model.head.weight, without_us.model.head.weight)
    (graph,) = (event.graph_def for event in events(TRAINING) if event.graph_def)
    assert b"Module/Model[model]/Linear[head]" in graph and steps(TRAINING, "error") == [2, 4, 6]


def test_each_value_has_its_own_step_and_its_own_tag(trainer):
    class Module(kit.Module):
        def training_step(self, batch, index):
            self.log("train_loss", float(index), on_step=False, on_epoch=True)
            self.log_dict({"train_acc": 1.0, "acc": 2.0, "learning_rate": 3.0, "per_step": 4.0})
            return self.model(batch[0]).sum()

        def on_train_batch_end(self, outputs, batch, index):
            self.log("late", float(self.global_step))

        def validation_step(self, batch):
            self.log_dict({"val_acc": 5.0, "train_acc": 6.0})

    trainer(max_epochs=2, limit_train_batches=4).fit(Module(), *kit.loaders())
    assert curve(TRAINING) == [(4, 1.5), (8, 1.5)]
    assert curve(TRAINING, "late") == [(step, step) for step in (2, 4, 6, 8)]
    for value, tag in enumerate(("train_acc", "acc", "learning_rate", "per_step"), start=1):
        assert values(TRAINING, tag) == [value] * 4
    assert values(VALIDATION, "acc") == [5, 5] and values(VALIDATION, "train_acc") == [6, 6]


def test_results_before_and_after_also_of_a_checkpoint_on_a_new_trainer(trainer):
    training, validation = kit.loaders()
    first = trainer(ModelCheckpoint("saves", "{step}", save_top_k=-1), max_epochs=3)
    module = Scored()
    before = first.validate(module, validation, verbose=False)[0]["val_loss"]
    first.fit(module, training, validation)
    tested = first.test(module, validation, verbose=False)[0]["test_loss"]
    trained = curve(VALIDATION)
    trainer(max_epochs=1).fit(kit.Module(frozen=True), training, validation)
    scored = trainer().validate(Scored(), training, "saves/step=12.ckpt", verbose=False)
    trainer().test(Scored.load_from_checkpoint("saves/step=6.ckpt"), validation, verbose=False)
    assert names("out/logs") == ["0", "1"] and curve(VALIDATION) == trained
    assert steps(VALIDATION) == [0, 6, 12, 18] and trained[0][1] == before
    assert curve(VALIDATION, "loss/2") == [(12, scored[0]["val_loss"])]
    assert curve(TEST) == [(18, tested)] and curve(TEST, "loss/2") == [(6, trained[1][1])]

    def check(board):
        assert board.curve("0/validation") == trained and board.steps("0/training")[-1] == 18
        assert board.steps("0/validation", "loss/2") == [12]

    on_both_loaders("out/logs", check)


def test_the_rate_monitor_the_experiment_and_hyperparameters(trainer):
    class Module(kit.Module):
        def on_train_start(self):
            self.logger.log_hyperparams({"added": 7})

        def on_train_epoch_end(self):
            self.logger.experiment.add_image("filters", np.ones((1, 2, 2)), self.global_step)

        def on_validation_epoch_end(self):
            self.logger.experiment.add_text("note", "words", self.global_step)

        def configure_optimizers(self):
            parts = {"backbone": (self.model.body, 0.25), "head": (self.model.head, 0.125)}
            groups = [
                {"name": n, "params": m.parameters(), "lr": lr} for n, (m, lr) in parts.items()
            ]
            return torch.optim.SGD(groups)

    trainer(LearningRateMonitor("step"), max_epochs=1).fit(Module(), *kit.loaders())
    for name, rate in (("backbone", 0.25), ("head", 0.125)):
        for tag in (f"lr-SGD/{name}", f"learning_rate/{name}"):
            assert curve(TRAINING, tag) == [(2, rate), (4, rate), (6, rate)]
    assert [(record.run, record.step) for record in tb.read_images("out/logs")] == [
        ("0/training", 6)
    ]
    assert {record.run for record in tb.read_text("out/logs", "note/text_summary")} == {
        "0/validation"
    }
    settings = tb.read_settings("out/logs")["0"]
    assert settings["added"] == 7 and settings["frozen"] is False


def test_an_early_write_to_the_experiment_hides_nothing_after_a_resume(trainer):
    class Module(kit.Module):
        def on_train_start(self):
            self.logger.experiment.add_scalar("parameters", 8)

    for epochs, resumed in ((1, None), (2, "saves/last.ckpt")):
        saver = ModelCheckpoint("saves", save_last=True)
        trainer(saver, max_epochs=epochs).fit(Module(), *kit.loaders(), ckpt_path=resumed)
    assert steps(TRAINING) == [2, 4, 6, 8, 10, 12] and steps(VALIDATION) == [6, 12]


def test_a_step_of_the_modules_own_is_an_axis_of_its_own(trainer):
    class Module(kit.Module):
        def training_step(self, batch):
            self.log("step", self.global_step * 100.0)
            return super().training_step(batch)

    trainer(every_n=1, max_epochs=1).fit(Module(), *kit.loaders())
    assert steps("out/logs/0/training_own_step", "train_loss") == list(range(0, 600, 100))
    assert not steps(TRAINING) and not steps("out", "step")


def test_a_fused_optimizers_gradients_are_unscaled(trainer):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(2))

        def training_step(self, batch):
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), fused=True)

    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=1024))
    trainer(weights=True, max_epochs=1, plugins=[precision]).fit(Module(), kit.loaders()[0])
    assert values(TRAINING, "gradient_norm") == pytest.approx([2**0.5] * 3)


def test_a_compiled_module_is_drawn_as_its_tree_and_compiled_once(trainer):
    class Module(kit.Module):
        def training_step(self, batch):
            return self.model(batch[0]).square().mean()

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    compiled = []
    torch.compiler.reset()
    trainer(max_epochs=1).fit(torch.compile(Module(), backend=backend), kit.loaders()[0])
    (graph,) = (event.graph_def for event in events(TRAINING) if event.graph_def)
    assert len(compiled) == 1 and b"Module/model/head" in graph


def test_lightnings_own_interval_holds_unless_ours_is_given():
    kit.trainer(logger=TensorBoardLogger("out"), log_every_n_steps=5, max_epochs=2).fit(
        kit.Module(), *kit.loaders()
    )
    assert steps(TRAINING) == steps(TRAINING, "learning_rate")[:2] == [5, 10]


@pytest.mark.parametrize("other", [False, "csv"])
def test_the_callback_moves_no_checkpoint_folder(other):
    folders = []
    for ours in ([], [TensorBoardCallback("out")]):
        made = kit.trainer(*ours, logger=other and CSVLogger("csv", version=0), max_epochs=1)
        made.fit(kit.Module(), *kit.loaders())
        folders.append((Path(made.checkpoint_callback.dirpath), made.log_dir))
    assert folders[0] == folders[1] and steps(VALIDATION) == [6]


def test_the_loggers_checkpoints_are_in_their_run_also_after_a_resume():
    def fit(epochs, frozen=False, **how):
        logger = TensorBoardLogger("out", tensorboard_every_n=6)
        kit.trainer(logger=logger, max_epochs=epochs).fit(kit.Module(frozen), *kit.loaders(), **how)
        return logger

    fit(1)
    fit(1, frozen=True)
    logger = fit(2, ckpt_path="out/logs/0/checkpoints/epoch=0-step=6.ckpt")
    assert names("out/logs") == ["0", "1"] and steps(TRAINING) == [6, 12]
    assert "epoch=1-step=12.ckpt" in names("out/logs/0/checkpoints")
    assert logger.version == "0" and Path(logger.log_dir) == Path("out/logs/0").absolute()
    logger.finalize("success")


def test_the_logger_in_fabric_goes_by_names():
    logger = TensorBoardLogger("out")
    fabric = lightning.Fabric(accelerator="cpu", loggers=logger)
    logger.log_hyperparams({"lr": 1})
    fabric.log_dict({"train_loss": torch.tensor(1.0), "val_loss": 2}, step=3)
    logger.finalize("success")
    assert curve(TRAINING) == [(3, 1)] and curve(VALIDATION) == [(3, 2)]
    assert tb.read_settings("out/logs") == {"0": {"lr": 1}}


def test_an_error_of_ours_stays_out_of_the_training(warnings):
    class Module(kit.Module):
        def on_train_epoch_end(self):
            self.logger.experiment.add_image("bad", np.ones(3), 1)
            self.logger.log_metrics({"vector": np.ones(3)})

    logger = TensorBoardLogger("out", summaries={"raises": lambda model: 1 / 0})
    kit.trainer(logger=logger, max_epochs=2).fit(Module(), *kit.loaders())
    assert sorted(warning.split()[0] for warning in warnings()) == ["'bad'", "'raises'", "'vector'"]
    assert steps(VALIDATION) == [6, 12]


@pytest.mark.parametrize("hidden", ["lightning", ""], ids=["alone", "beside lightning"])
def test_pytorch_lightning_with_spawned_workers(hidden):
    code = """
        if sys.argv[1]:
            sys.modules[sys.argv[1]] = None
        from tbhandler.integrations.lightning import TensorBoardCallback, TensorBoardLogger
        import pytorch_lightning as pl, torch

        class Module(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)

            def training_step(self, batch):
                self.log("loss", loss := self.layer(batch).square().mean())
                return loss

            def test_step(self, batch):
                self.log("test_loss", 1.0)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        if __name__ == "__main__":
            data, module = torch.utils.data.DataLoader(torch.ones(8, 1)), Module()
            trainer = pl.Trainer(
                logger=TensorBoardLogger("out", tensorboard_every_n=2),
                callbacks=[TensorBoardCallback("other")],
                max_epochs=2, accelerator="cpu", enable_progress_bar=False,
                **({} if sys.argv[1] else {"devices": 2, "strategy": "ddp_fork"}),
            )
            trainer.fit(module, data)
            trainer.test(module, data, verbose=False)
    """
    run_code(code, hidden)
    last_step = 16 if hidden else 8
    for folder in ("out/logs", "other/logs"):
        assert names(folder) == ["0"] and has_graph(f"{folder}/0/training")
        assert steps(f"{folder}/0/training") == list(range(2, last_step + 1, 2))
        assert steps(f"{folder}/0/test") == [last_step]


def test_two_optimizers_epoch_values_and_two_loaders(warnings):
    class Module(kit.Module):
        def configure_optimizers(self):
            self.automatic_optimization = False
            return [
                torch.optim.SGD(part.parameters(), 0.01 * n)
                for n, part in enumerate(self.model.children(), 1)
            ]

        def training_step(self, batch, index):
            self.manual_backward(self.model(batch[0]).sum())
            for optimizer in self.optimizers():
                optimizer.step()
            self.log("train/index", float(index), on_step=True, on_epoch=True)
            self.log("hidden", 1.0, logger=False)

        def validation_step(self, batch, index, dataloader_idx):
            self.log("val/index", float(dataloader_idx), on_step=True, on_epoch=True)

        def on_train_epoch_end(self):
            self.log("late", float(self.current_epoch))

    module, (training, validation) = Module(), kit.loaders()
    module.automatic_optimization = False
    callback = kit.TensorBoardCallback("out", tensorboard_every_n=4)
    kit.trainer(callback, max_epochs=2).fit(module, training, [validation, validation])
    assert curve(TRAINING, "index") == [(4, 3), (8, 1), (12, 5)]
    assert curve(TRAINING, "index_epoch") == [(6, 2.5), (12, 2.5)]
    assert curve(TRAINING, "late") == [(6, 0), (12, 1)] and not steps("out", "hidden")
    assert values(TRAINING, "learning_rate/1") == pytest.approx([0.02] * 3)
    assert set(tb.read_scalars(VALIDATION).tag) == {
        "epoch",
        *(f"index/dataloader_idx_{n}" for n in (0, 1)),
    }
    assert curve(VALIDATION, "index/dataloader_idx_1") == [(6, 1), (12, 1)] and not warnings()


def test_a_checkpoint_that_was_made_without_us_starts_a_run_of_its_own(trainer):
    kit.trainer(ModelCheckpoint("saves", "theirs"), max_epochs=1).fit(kit.Module(), *kit.loaders())
    trainer(max_epochs=3, enable_checkpointing=False).fit(kit.Module(), *kit.loaders())
    trainer(max_epochs=2).fit(kit.Module(), *kit.loaders(), ckpt_path="saves/theirs.ckpt")
    assert steps(VALIDATION) == [6, 12, 18] and steps("out/logs/1/validation") == [12]
