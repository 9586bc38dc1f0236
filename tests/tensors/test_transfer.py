"""A scalar that waits in the window keeps the value that it had, in every framework."""

import weakref

import pytest

import tbhandler as tb
from tests.support.logs import curve


def changing_in_pytorch():
    import torch

    total = torch.zeros(())
    while True:
        yield total.add_(1)


def changing_in_tensorflow():
    import tensorflow as tf

    total = tf.Variable(0.0)
    while True:
        total.assign_add(1)
        yield total


def changing_in_keras():
    import keras

    total = keras.Variable(0.0)
    while True:
        total.assign_add(1)
        yield total


def donated_in_jax():
    import jax

    advance, total = jax.jit(lambda x: x + 1, donate_argnums=0), jax.numpy.zeros(())
    while True:
        yield (total := advance(total))


@pytest.mark.parametrize(
    "counter", [changing_in_pytorch, changing_in_tensorflow, changing_in_keras, donated_in_jax]
)
def test_a_tensor_that_changes_after_the_call(counter, warnings):
    with tb.LoopLogger("out") as log:
        for step, total in zip(range(1, 27), counter(), strict=False):
            log.training(step, {"total": total} if step % 6 == 1 else {})
    assert curve("out", "total") == [(step, step) for step in (1, 7, 13, 19, 25)]
    assert not warnings()


def test_a_waiting_loss_holds_neither_its_graph_nor_its_batch():
    import torch

    with tb.LoopLogger("out") as log:
        batch = torch.ones(1000, requires_grad=True)
        log.training(1, {"loss": (batch * batch).sum(), "first": batch[0]})
        batch = weakref.ref(batch)
        assert batch() is None
    assert curve("out") == [(1, 1000)]


def test_a_tensor_that_cannot_be_read_costs_no_other_value(warnings):
    import torch

    with tb.LoopLogger("out", tensorboard_every_n=2) as log:
        for step in range(1, 5):
            lost = {"lost": torch.ones((), device="meta"), "complex": torch.tensor(1j)}
            log.training(step, {"loss": torch.tensor(step)} | lost)
    assert curve("out") == [(2, 2), (4, 4)]
    assert [warning.split()[0] for warning in warnings()] == ["'lost'", "'complex'"]
