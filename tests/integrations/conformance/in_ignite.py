"""ignite's own record is its engines' outputs and metrics."""

import copy

import torch
import torchmetrics
from ignite import metrics
from ignite.engine import Engine, Events, create_supervised_evaluator
from ignite.handlers import Checkpoint, EarlyStopping
from torch.nn.functional import mse_loss

from tbhandler.integrations.ignite import attach
from tests.integrations.conformance import torch_parts as parts
from tests.integrations.conformance.table import TEST_X, VALID_X, Number, Result, options


def train(set_up, folder, way):
    parts.start()
    numbers, saved = [], {}
    if set_up.resumes:
        attempt(set_up, way, numbers, saved, epochs=1)
    return Result(numbers, parts.state_of(attempt(set_up, way, numbers, saved, epochs=3)))


def attempt(set_up, way, numbers, saved, epochs):
    model = network = parts.Network()
    if set_up.workers > 1:
        model = torch.nn.parallel.DistributedDataParallel(network)
    forward = torch.compile(model, backend="eager") if set_up.compiled else model
    trained = [network.body, network.head] if set_up.two_optimizers else [network]
    optimizers = [parts.optimizer(part.parameters(), set_up) for part in trained]
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=set_up.mixed_precision)
    error, accumulated = torchmetrics.MeanAbsoluteError(), []

    def iteration(engine, batch):
        model.train()
        output = forward(batch[0])
        scaler.scale(loss := mse_loss(output, batch[1])).backward()
        if engine.state.iteration % set_up.accumulation == 0:
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
        extra = {"error": error(output, batch[1])} if set_up.metric_objects else {}
        return {"loss": loss.detach(), "output": output} | extra

    trainer = Engine(iteration)
    names = "validation", "other", "test"
    evaluators = {
        n: create_supervised_evaluator(network, {"loss": metrics.Loss(mse_loss)}) for n in names
    }
    training = parts.loader(unsized=set_up.unsized)
    if way:
        named = set_up.two_validation_sets or set_up.test_set
        evaluator = evaluators if named else evaluators["validation"]
        attach(trainer, evaluator, "out", **options(parts.meddle, every_n=1))
    if set_up.logs_everywhere:
        metrics.RunningAverage(output_transform=lambda output: output["loss"]).attach(
            trainer, "mean"
        )

    def step():
        return trainer.state.iteration // set_up.accumulation

    def score(name, data, folder, at=None):
        value = evaluators[name].run(data).metrics["loss"]
        tag = "other/loss" if name == "other" else "loss"
        numbers.append(Number(folder, tag, step() if at is None else at, value))

    @trainer.on(Events.ITERATION_COMPLETED)
    def record():
        accumulated.append({n: v for n, v in trainer.state.output.items() if n != "output"})
        if trainer.state.iteration % set_up.accumulation == 0:
            means = {
                n: sum(each[n] for each in accumulated) / len(accumulated) for n in accumulated[0]
            }
            for name, value in (means | trainer.state.metrics).items():
                numbers.append(Number("training", name, step(), float(value)))
            accumulated.clear()

    objects = {"trainer": trainer, "model": network, "optimizer": optimizers[0]}

    @trainer.on(Events.EPOCH_COMPLETED)
    def validate_and_save():
        if set_up.logs_everywhere:
            score("validation", torch.utils.data.DataLoader(training.dataset, 5), "training")
        score("validation", parts.loader(VALID_X), "validation")
        if set_up.two_validation_sets:
            score("other", parts.loader(TEST_X), "validation")
        saved[step()] = copy.deepcopy({name: each.state_dict() for name, each in objects.items()})

    @trainer.on(Events.COMPLETED)
    def score_at_the_end():
        at = min(saved) if set_up.scores_best else None
        if set_up.scores_best:
            network.load_state_dict(saved[at]["model"])
            score("validation", parts.loader(TEST_X), "validation", at)
        if set_up.test_set:
            score("test", parts.loader(TEST_X), "test", at)

    if set_up.stops_early:
        stopper = EarlyStopping(1, lambda _: -trainer.state.epoch, trainer)
        evaluators["validation"].add_event_handler(Events.COMPLETED, stopper)
    if saved:
        Checkpoint.load_objects(objects, saved[max(saved)])
    trainer.run(training, max_epochs=epochs)
    return network
