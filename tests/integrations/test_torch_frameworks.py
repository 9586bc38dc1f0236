"""What is particular to Lightning, ignite and Transformers."""

import pytest

import tbhandler as tb
from tests.integrations.recipe import Recipe
from tests.support.logs import curve, has_graph, names, steps, values

pytestmark = pytest.mark.filterwarnings("ignore")
TRAINING, VALIDATION = "out/logs/0/training", "out/logs/0/validation"


def test_lightning_with_two_optimizers_epoch_values_and_two_loaders(warnings):
    import torch

    from tests.integrations import with_lightning as kit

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
    assert set(tb.read_scalars(VALIDATION).tag) == {f"index/dataloader_idx_{n}" for n in (0, 1)}
    assert curve(VALIDATION, "index/dataloader_idx_1") == [(6, 1), (12, 1)] and not warnings()


def test_ignite_loaded_before_it_is_attached():
    from tests.integrations.with_ignite import train

    options = {"tensorboard_every_n": 1, "tensorboard_log_weights": True}
    train(Recipe(epochs=1, accumulation=3, options=options))
    train(Recipe(epochs=2, accumulation=3, resume=1, options=options), load_first=True)
    assert steps(TRAINING, "gradient_norm") == [1, 2, 3, 4] and names("out/logs") == ["0"]


def test_ignite_with_no_optimizer_and_its_exceptions_intact():
    from ignite.engine import Engine, Events

    from tbhandler.integrations.ignite import attach

    trainer = Engine(lambda engine, batch: {"loss": 6 / batch, "text": "left out"})
    attach(trainer, model_dir="out", tensorboard_every_n=1)
    with pytest.raises(ZeroDivisionError):
        trainer.run([1, 2, 0])
    assert curve(TRAINING) == [(1, 6), (2, 3)]
    trainer.add_event_handler(Events.EXCEPTION_RAISED, lambda error: None)
    trainer.run([0])


def test_transformers_with_a_model_from_a_config_evaluated_before_and_after(warnings):
    import transformers

    from tests.integrations.with_transformers import TensorBoardCallback, arguments

    config = transformers.DistilBertConfig(vocab_size=9, dim=8, hidden_dim=8, n_layers=1, n_heads=2)
    data = [{"input_ids": [n, 1, 2], "labels": n % 2} for n in range(8)]
    trainer = transformers.Trainer(
        transformers.DistilBertForSequenceClassification(config),
        arguments(max_steps=5, hub_token="hunter2", save_strategy="no"),
        train_dataset=data,
        eval_dataset=data,
        callbacks=[TensorBoardCallback("out", tensorboard_every_n=2)],
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    after = trainer.evaluate()["eval_loss"]
    assert curve(VALIDATION) == [(0, pytest.approx(before)), (5, pytest.approx(after))]
    assert steps(TRAINING) == [2, 4, 5] and has_graph(TRAINING) and not warnings()
    assert tb.read_settings("out/logs")["0"]["hub_token"] == "***"
