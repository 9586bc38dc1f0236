"""Lightning's own record is that of a logger which only notes what it is given."""

import lightning
import torch
import torchmetrics
from lightning.pytorch import callbacks, loggers, plugins

from tbhandler.integrations.lightning import TensorBoardCallback, TensorBoardLogger
from tests.integrations.conformance import torch_parts as parts
from tests.integrations.conformance.table import TEST_X, VALID_X, Number, Result, options

HOOKS = [
    *(f"on_train_{end}" for end in ("epoch_start", "batch_start", "batch_end", "epoch_end")),
    *(f"on_validation_{end}" for end in ("epoch_start", "batch_end", "epoch_end")),
    *("on_before_backward", "on_after_backward", "on_before_optimizer_step"),
]


class Module(lightning.LightningModule):
    def __init__(self, set_up):
        super().__init__()
        self.set_up, self.network = set_up, parts.Network()
        self.automatic_optimization = not set_up.two_optimizers
        self.errors = torch.nn.ModuleList(torchmetrics.MeanAbsoluteError() for _ in range(2))
        self.calls = 0
        for hook in HOOKS * set_up.logs_everywhere:
            setattr(self, hook, lambda *_, hook=hook: self.log(hook, self.count(), batch_size=1))

    def count(self):
        self.calls += 1
        return float(self.calls)

    def loss(self, batch, prefix, **how):
        output = self.network(batch[0])
        loss = ((output - batch[1]) ** 2).mean()
        self.log(f"{prefix}_loss", loss, sync_dist=True, **how)
        if self.set_up.metric_objects:
            error = self.errors[prefix != "train"]
            error(output, batch[1])
            self.log(f"{prefix}_error", error, on_step=True, on_epoch=True)
        return loss

    def training_step(self, batch):
        loss = self.loss(batch, "train", on_epoch=self.set_up.logs_everywhere)
        if self.automatic_optimization:
            return loss
        self.manual_backward(loss)
        for optimizer in self.optimizers():
            optimizer.step()
            optimizer.zero_grad()

    def validation_step(self, batch, index, dataloader_idx=0):
        self.loss(batch, "val")
        self.log("worsening", float(self.current_epoch), add_dataloader_idx=not dataloader_idx < 1)

    def test_step(self, batch):
        self.loss(batch, "test")

    def configure_optimizers(self):
        trained = [self.network.body, self.network.head] if self.set_up.two_optimizers else [self]
        return [parts.optimizer(part.parameters(), self.set_up) for part in trained]


class Other(lightning.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        module.log("from_a_callback", module.count())

    def on_validation_end(self, trainer, module):
        count = module.count()
        for logger in trainer.loggers:
            logger.log_metrics({"direct": count}, trainer.global_step)


class Record(loggers.Logger):
    name = version = ""

    def __init__(self):
        self.numbers, self.trainer, self.scored_step = [], None, None

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        trainer = self.trainer
        folder = "training" if trainer.training else "test" if trainer.testing else "validation"
        if not trainer.training and not metrics.keys() & {"epoch", "direct"}:
            folder += "_own_step"
        elif self.scored_step is not None:
            step = self.scored_step
        elif trainer.training:
            step += 1
        else:
            automatic = trainer.lightning_module.automatic_optimization
            step = trainer.global_step // (1 if automatic else 2)
        self.numbers += [Number(folder, name, step, value) for name, value in metrics.items()]


def train(set_up, folder, way):
    parts.start()
    record = Record()

    def new_trainer(max_epochs):
        saver = callbacks.ModelCheckpoint(folder, monitor="worsening", save_last=True)
        others = [saver, callbacks.LearningRateMonitor()]
        others += [Other()] * set_up.logs_everywhere
        others += [callbacks.EarlyStopping("worsening", patience=1)] * set_up.stops_early
        ours = options(parts.meddle)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        record.trainer = lightning.Trainer(
            logger=[record] + ([TensorBoardLogger("out", **ours)] if way == "logger" else []),
            callbacks=others + ([TensorBoardCallback("out", **ours)] if way == "callback" else []),
            plugins=[plugins.MixedPrecision("16-mixed", "cpu", scaler)] * set_up.mixed_precision,
            log_every_n_steps=2,
            max_epochs=max_epochs,
            accumulate_grad_batches=set_up.accumulation,
            devices=set_up.workers,
            strategy="ddp" if set_up.workers > 1 else "auto",
            accelerator="cpu",
            num_sanity_val_steps=0 if set_up.logs_everywhere else 2,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        return record.trainer

    def fit(module, max_epochs, **how):
        validation = [parts.loader(x) for x in (VALID_X, TEST_X)[: 1 + set_up.two_validation_sets]]
        if set_up.compiled:
            module.network = torch.compile(module.network, backend="eager")
        training = parts.loader(unsized=set_up.unsized)
        new_trainer(max_epochs).fit(module, training, validation, **how)

    if set_up.resumes:
        fit(Module(set_up), 1)
    module = Module(set_up)
    fit(module, 3, ckpt_path=f"{folder}/last.ckpt" if set_up.resumes else None)
    record.scored_step, best = record.trainer.global_step, None
    if set_up.scores_best:
        best = record.trainer.checkpoint_callback.best_model_path
        record.scored_step = torch.load(best)["global_step"]
        new_trainer(1).validate(module, parts.loader(TEST_X), ckpt_path=best, verbose=False)
    if set_up.test_set:
        record.trainer.test(module, parts.loader(TEST_X), ckpt_path=best, verbose=False)
    return Result(record.numbers, parts.state_of(module))
