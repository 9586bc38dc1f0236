"""The smallest blinker engine."""

import tbhandler as tb


class Sender:
    """`loss` is the step plus `shift`. It notes what was asked for, and when."""

    def __init__(self, shift=0.0):
        self.asked = []
        self.outputs_collector = tb.OutputsCollector()
        self.outputs_collector.add("loss", lambda step: step + shift)

    def begin(self):
        tb.GRAPH_CREATED.send(self, iter_msg=None)
        tb.SESS_STARTED.send(self, iter_msg=None)
        return self

    def iterate(self, step, phase=tb.TRAIN, output=None, **fields):
        message = tb.IterationMessage(current_iter=step, phase=phase, **fields)
        tb.ITER_STARTED.send(self, iter_msg=message)
        self.asked += [(phase, step, collection) for collection in message.ops_to_run]
        message.current_iter_output = self.outputs_collector.compute(message, step)
        if output is not None:
            message.current_iter_output[tb.TF_SUMMARIES] = output
        tb.ITER_FINISHED.send(self, iter_msg=message)

    def end(self):
        tb.SESS_FINISHED.send(self, iter_msg=None)

    def train(self, steps, validate_every=0):
        self.begin()
        for step in steps:
            self.iterate(step)
            if validate_every and step % validate_every == 0:
                self.iterate(step, tb.VALID)
        self.end()
        return self
