"""ignite, with a picture of the first layer's weights on the heavy cadence."""

import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.metrics import Accuracy, Loss
from torch_digits import loaders, network

import tbhandler as tb
from tbhandler.integrations.ignite import attach

model, loss, (training, validation) = network(), torch.nn.CrossEntropyLoss(), loaders()
trainer = create_supervised_trainer(model, torch.optim.Adam(model.parameters(), 0.01), loss)
evaluator = create_supervised_evaluator(model, {"loss": Loss(loss), "accuracy": Accuracy()})
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: evaluator.run(validation))


def filters(model):
    return tb.Grid(model[0].weight.reshape(-1, 8, 8), scale_each=True)


attach(trainer, evaluator, model_dir="runs/ignite", summaries={"filters": filters})
trainer.run(training, max_epochs=5)
