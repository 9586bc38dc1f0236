"""Lightning: what the module passes to `self.log` arrives."""

import lightning
import torch
from torch_digits import loaders, network

from tbhandler.integrations.lightning import TensorBoardLogger


class Classifier(lightning.LightningModule):
    def __init__(self, lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.network = network()

    def loss(self, batch, phase):
        loss = torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log(f"{phase}_loss", loss)
        return loss

    def training_step(self, batch):
        return self.loss(batch, "train")

    def validation_step(self, batch):
        self.loss(batch, "val")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


trainer = lightning.Trainer(max_epochs=5, logger=TensorBoardLogger("runs/lightning"))
trainer.fit(Classifier(), *loaders())
