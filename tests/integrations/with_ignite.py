from pathlib import Path

import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.handlers import Checkpoint
from ignite.metrics import Loss
from torch.nn.functional import mse_loss

from tbhandler.integrations.ignite import attach
from tests.integrations.torch_model import Model, loaders, sgd


def train(recipe, load_first=False):
    model, (training, validation) = Model(recipe.frozen), loaders()
    trainer = create_supervised_trainer(
        model,
        sgd(model),
        mse_loss,
        output_transform=lambda *outputs: outputs,
        gradient_accumulation_steps=recipe.accumulation,
    )
    evaluator = create_supervised_evaluator(model, {"loss": Loss(mse_loss)})
    objects = {"trainer": trainer, "model": model}
    Path(recipe.saves).mkdir(exist_ok=True)

    @trainer.on(Events.EPOCH_COMPLETED)
    def evaluate_and_save():
        evaluator.run(training)
        evaluator.run(validation)
        states = {name: each.state_dict() for name, each in objects.items()}
        torch.save(states, f"{recipe.saves}/{trainer.state.epoch}.pt")

    @trainer.on(Events.ITERATION_COMPLETED)
    def interrupt():
        if trainer.state.iteration == recipe.interrupt_after:
            raise KeyboardInterrupt

    def load():
        if recipe.resume:
            Checkpoint.load_objects(objects, torch.load(f"{recipe.saves}/{recipe.resume}.pt"))
            trainer.state.max_epochs = recipe.epochs

    if load_first:
        load()
    attach(trainer, evaluator, model_dir="out", **recipe.bridge_options)
    if not load_first:
        load()
    trainer.run(training, max_epochs=recipe.epochs)
