"""What is particular to ignite."""

import copy

import pytest
import torch
from ignite.engine import Engine, Events, create_supervised_evaluator, create_supervised_trainer
from ignite.metrics import Loss, RunningAverage
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler

import tbhandler as tb
from tbhandler.integrations.ignite import attach
from tests.integrations.recipe import Recipe
from tests.integrations.torch_model import Model, loaders, sgd
from tests.integrations.with_ignite import train
from tests.support.logs import curve, names, steps, values

pytestmark = pytest.mark.filterwarnings("ignore")
TRAINING, VALIDATION = "out/logs/0/training", "out/logs/0/validation"


def engines(model):
    trainer = create_supervised_trainer(model, sgd(model), mse_loss)
    return trainer, create_supervised_evaluator(model, {"loss": Loss(mse_loss)})


def test_a_checkpoint_loaded_before_attach_finds_its_own_run():
    options = {"tensorboard_every_n": 1, "tensorboard_log_weights": True}
    train(Recipe(epochs=1, accumulation=3, options=options))
    train(Recipe(epochs=1, frozen=True, saves="other"))
    train(Recipe(epochs=2, accumulation=3, resume=1, options=options), load_first=True)
    assert steps(TRAINING, "gradient_norm") == [1, 2, 3, 4] and names("out/logs") == ["0", "1"]


def test_a_checkpoint_from_the_middle_of_an_epoch_finds_its_own_run():
    def attempt(saved=None, frozen=False):
        model = Model(frozen)
        optimizer, states = sgd(model), []
        trainer = create_supervised_trainer(model, optimizer, mse_loss)
        objects = trainer, model, optimizer
        save = lambda: states.append(copy.deepcopy([each.state_dict() for each in objects]))  # noqa: E731
        trainer.add_event_handler(Events.ITERATION_COMPLETED(every=4), save)
        attach(trainer, model_dir="out", tensorboard_every_n=1)
        for each, state in zip(objects, saved or (), strict=False):
            each.load_state_dict(state)
        trainer.run(loaders()[0], max_epochs=2 if saved else 1)
        return states[0]

    saved = attempt()
    assert saved[0].keys() == Engine(print).state_dict().keys()
    attempt(frozen=True)
    attempt(saved)
    assert steps(TRAINING) == list(range(1, 13)) and steps("out/logs/1") == list(range(1, 7))


def test_with_no_optimizer_and_its_exceptions_intact():
    trainer = Engine(lambda engine, batch: {"loss": 6 / batch, "text": "left out"})
    attachment = attach(trainer, model_dir="out")
    with pytest.raises(ZeroDivisionError):
        trainer.run([1, 2, 0])
    attachment.close()
    assert curve(TRAINING) == [(2, 3)]
    trainer.add_event_handler(Events.EXCEPTION_RAISED, lambda error: None)
    trainer.run([0])


def test_updates_by_hand_are_steps_too():
    model = Model()

    def iteration(engine, batch):
        model.zero_grad()
        (loss := mse_loss(model(batch[0]), batch[1])).backward()
        model.head.weight.data -= 0.1 * model.head.weight.grad
        return loss

    attach(trainer := Engine(iteration), model_dir="out", tensorboard_every_n=1)
    trainer.run(loaders()[0])
    assert steps(TRAINING) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("given", [False, True])
def test_a_fused_optimizers_gradients_are_unscaled(given, warnings):
    model, scaler = torch.nn.Linear(2, 1, bias=False), torch.amp.GradScaler("cpu", init_scale=1024)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def iteration(engine, batch):
        scaler.scale(model(torch.ones(2)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    said = {"model": model, "optimizer": optimizer} if given else {}
    options = {"tensorboard_every_n": 1, "tensorboard_log_weights": True}
    attach(trainer := Engine(iteration), model_dir="out", **options, **said)
    trainer.run(range(3))
    assert values(TRAINING, "gradient_norm") == pytest.approx([2**0.5] * 3) and not warnings()


def test_of_two_models_none_is_guessed_and_a_given_optimizer_alone_counts(warnings):
    models = Model(), Model()
    optimizers = [sgd(model) for model in models]

    def iteration(engine, batch):
        sum(mse_loss(model(batch[0]), batch[1]) for model in models).backward()
        for optimizer in optimizers[: 1 + (engine.state.iteration % 3 == 0)]:
            optimizer.step()
        return float(engine.state.iteration)

    options = {"tensorboard_every_n": 1, "tensorboard_log_weights": True}
    attach(trainer := Engine(iteration), model_dir="out", optimizer=optimizers[1], **options)
    trainer.run(loaders()[0])
    assert curve(TRAINING) == [(1, 2), (2, 5)] and not tb.read_histograms("out")
    (warning,) = warnings()
    assert "model=" in warning


def test_a_running_average_named_loss_is_the_loss():
    trainer, _ = engines(Model())
    attach(trainer, model_dir="out", tensorboard_every_n=6)
    RunningAverage(output_transform=lambda loss: loss).attach(trainer, "loss")
    state = trainer.run(loaders()[0])
    assert values(TRAINING) == pytest.approx([state.metrics["loss"]])
    assert values(TRAINING, "output") == pytest.approx([state.output])


@pytest.mark.parametrize("split", ["loader", "subsets", "samplers"])
def test_a_training_sets_result_is_never_validation(split, warnings):
    trainer, evaluator = engines(Model())
    data, halves = loaders()[0].dataset, (range(8), range(8, 12))
    training, validation = {
        "loader": loaders(),
        "subsets": [DataLoader(Subset(data, half), 2) for half in halves],
        "samplers": [DataLoader(data, 2, sampler=SubsetRandomSampler(half)) for half in halves],
    }[split]
    again, scores = DataLoader(training.dataset, 4, sampler=training.sampler), []

    @trainer.on(Events.EPOCH_COMPLETED)
    def evaluate():
        scores.extend(evaluator.run(loader).metrics["loss"] for loader in (again, validation))

    attach(trainer, evaluator, "out")
    trainer.run(training, max_epochs=2)
    assert values(TRAINING, "loss_epoch") == pytest.approx(scores[::2])
    assert values(VALIDATION) == pytest.approx(scores[1::2]) and not warnings()


def test_data_sets_that_nothing_tells_apart_are_not_called_validation(warnings):
    (trainer, evaluator), scores = engines(Model()), []

    @trainer.on(Events.EPOCH_COMPLETED)
    def evaluate():
        scores.extend(evaluator.run(loader).metrics["loss"] for loader in loaders())

    attach(trainer, evaluator, "out")
    trainer.run(loaders()[0], max_epochs=2)
    assert not steps(VALIDATION) and len(warnings()) == 1 and '"validation"' in warnings()[0]
    for number in (1, 2):
        assert values(f"out/logs/0/evaluation_{number}") == pytest.approx(scores[number - 1 :: 2])


def test_an_evaluation_inside_an_epoch_and_one_before_training():
    trainer, evaluator = engines(Model())
    training, validation = loaders()
    for event in (Events.STARTED, Events.ITERATION_COMPLETED(every=4)):
        trainer.add_event_handler(event, lambda: evaluator.run(validation))
    attach(trainer, evaluator, "out")
    trainer.run(training, max_epochs=2)
    assert steps(VALIDATION) == [0, 4, 8, 12] and names("out/logs") == ["0"]


def test_the_best_model_of_a_round_inside_an_epoch_and_a_metric_that_a_handler_adds():
    model, saved = Model(), []
    (trainer, evaluator), (training, validation) = engines(model), loaders()
    attach(trainer, evaluator, "out")
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED(every=4), lambda: evaluator.run(validation)
    )

    @evaluator.on(Events.COMPLETED)
    def add_and_save():
        evaluator.state.metrics["added"] = len(saved)
        saved.append(copy.deepcopy(model.state_dict()))

    trainer.run(training, max_epochs=3)
    model.load_state_dict(saved[0])
    evaluator.run(validation)
    assert curve(VALIDATION, "added") == [(4, 0), (8, 1), (12, 2), (16, 3)]
    assert curve(VALIDATION, "loss/2") == curve(VALIDATION)[:1]


def test_an_optimizer_that_sits_the_due_steps_out_still_shows_its_rate():
    model = Model()
    rare, usual = (torch.optim.SGD(model.parameters(), rate) for rate in (0.25, 0.5))
    trainer = Engine(lambda engine, _: (rare if engine.state.iteration % 2 else usual).step())
    attach(trainer, model_dir="out", optimizer=[rare, usual], tensorboard_every_n=2)
    trainer.run(range(4))
    assert values(TRAINING, "learning_rate") == [0.25] * 2
    assert values(TRAINING, "learning_rate/1") == [0.5] * 2
