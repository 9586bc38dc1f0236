import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.functional import mse_loss

from tbhandler.integrations.lightning import TensorBoardCallback
from tests.integrations.torch_model import Model, loaders, sgd


class Module(lightning.LightningModule):
    def __init__(self, frozen=False, interrupt_after=None):
        super().__init__()
        self.save_hyperparameters("frozen")
        self.model = Model(frozen)
        self.interrupt_after = interrupt_after

    def training_step(self, batch):
        if self.global_step == self.interrupt_after:
            raise KeyboardInterrupt
        loss = mse_loss(self.model(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, *_):
        self.log("val_loss", mse_loss(self.model(batch[0]), batch[1]))

    def configure_optimizers(self):
        return sgd(self)


def trainer(*callbacks, **options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    return lightning.Trainer(callbacks=list(callbacks), accelerator="cpu", **quiet | options)


def train(recipe):
    saver = ModelCheckpoint(
        recipe.saves,
        "{epoch}",
        save_top_k=-1,
        auto_insert_metric_name=False,
        enable_version_counter=False,
    )
    fitter = trainer(
        saver,
        TensorBoardCallback("out", **recipe.bridge_options),
        max_epochs=recipe.epochs,
        accumulate_grad_batches=recipe.accumulation,
    )
    fitter.fit(
        Module(recipe.frozen, recipe.interrupt_after),
        *loaders(),
        ckpt_path=f"{recipe.saves}/{recipe.resume - 1}.ckpt" if recipe.resume else None,
    )
    if fitter.interrupted:  # Lightning 2.2 returns where later versions exit
        raise KeyboardInterrupt
