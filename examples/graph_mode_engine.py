"""A graph-mode TensorFlow engine with signals of its own. It computes only what it is asked for."""

from pathlib import Path
from types import SimpleNamespace

import blinker
import numpy as np
import tensorflow.compat.v1 as tf

import tbhandler

signals = SimpleNamespace(
    GRAPH_CREATED=blinker.Signal(), ITER_STARTED=blinker.Signal(), ITER_FINISHED=blinker.Signal()
)

with tf.Graph().as_default():
    x = tf.placeholder(tf.float32, (None, 3), "x")
    weights = tf.Variable(tf.zeros(3), name="weights")
    loss = tf.reduce_mean(tf.linalg.matvec(x, weights - [1, 2, 3]) ** 2)
    update = tf.train.GradientDescentOptimizer(0.02).minimize(loss)
    ops = {
        "summaries": tf.summary.scalar("loss", loss),
        "heavy_summaries": tf.summary.histogram("spread", weights),
    }
    engine = SimpleNamespace(outputs_collector=SimpleNamespace(variables=ops.get))

    ini = Path(__file__).with_suffix(".ini")
    handlers = tbhandler.handlers_from_ini(ini, app=engine, signals=signals)
    signals.GRAPH_CREATED.send(engine, iter_msg=None)

    def iterate(session, step, phase, own_ops):
        message = SimpleNamespace(current_iter=step, phase=phase, ops_to_run=own_ops)
        signals.ITER_STARTED.send(engine, iter_msg=message)  # handlers add to ops_to_run
        message.current_iter_output = session.run(message.ops_to_run, {x: np.random.randn(32, 3)})
        signals.ITER_FINISHED.send(engine, iter_msg=message)

    with tf.Session() as session:
        session.run(weights.initializer)
        for step in range(1, 201):
            iterate(session, step, "training", {"update": update})
            for _ in range(4 if step % 50 == 0 else 0):
                iterate(session, step, "validation", {})

for handler in handlers:
    handler.close()
