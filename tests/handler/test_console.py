import os
import struct

import pytest

import tbhandler as tb
from tests.support.processes import finish, script, start
from tests.support.sender import Sender


def test_plain_lines_are_few_and_end_with_the_last(capsys):
    tb.ConsoleLogger(tensorboard_every_n=10)
    sender = Sender().train(range(1, 101), validate_every=50)
    assert capsys.readouterr().err.splitlines() == [
        "step 10 training: loss 10",
        "step 50 validation: loss 50",
        "step 100 training: loss 100",
        "step 100 validation: loss 100",
    ]
    assert len(sender.asked) == 12


def test_a_terminal_gets_a_bar():
    pty, termios, fcntl = map(pytest.importorskip, ("pty", "termios", "fcntl"))
    code = """
        from tests.support.sender import Sender
        tb.ConsoleLogger(max_iter=40)
        sender = Sender().begin()
        for step in range(1, 41):
            sender.iterate(step, epoch=3)
        sender.iterate(40, tb.VALID, {"loss": 0.5}, epoch=3)
        sender.end()
    """
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    finish(start(script(code), stderr=theirs))
    shown = os.read(ours, 1 << 16).decode()
    assert "epoch 3: 40/40" in shown and "loss 40; validation loss 0.5" in shown
