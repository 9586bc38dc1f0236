import socket
from urllib.parse import urlsplit

import psutil
import pytest

import tbhandler as tb
from tbhandler.cli import main
from tests.support.board import Board, eventually
from tests.support.processes import finish, script, start


def test_a_busy_port_is_passed_over_and_only_loopback_is_served(capsys):
    tb.Run("out").close()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with tb.launch_tensorboard("out/logs", port) as board:
            assert Board(board.url).get("environment")["data_location"].endswith("logs")
            assert urlsplit(board.url).port != port and board.url in capsys.readouterr().out
            assert tb.launch_tensorboard("out/logs", port) is board
            children = psutil.Process().children(recursive=True)
            listening = {c.laddr.ip for p in children for c in p.net_connections() if not c.raddr}
            assert listening and listening <= {"127.0.0.1", "::1"}
    assert not board.is_running


@pytest.mark.parametrize("how", ["command", "handler"])
def test_it_shows_the_run_and_stops_with_a_killed_parent(how):
    code = f"""
        from tests.support.sender import Sender
        from tbhandler.cli import main
        tb.TensorBoardLogger("out", tensorboard_launch={how == "handler"})
        Sender().train([20])
        time.sleep(300) if {how == "handler"} else main(["view", "out", "--port=0"])
    """
    parent = start(script(code))
    try:
        board = Board(parent.stdout.readline().split()[-1])
        assert eventually(lambda: board.curve("0/training")) == [(20, 20)]
        servers = psutil.Process(parent.pid).children(recursive=True)
    finally:
        parent.kill()
    finish(parent, None)

    def check():
        for server in servers:
            try:
                assert server.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                continue

    eventually(check)


def test_failures_are_named(capsys):
    assert main(["view", "absent"]) == 1 and "there is nothing at" in capsys.readouterr().err
    with pytest.raises(tb.TbHandlerError, match=r"did not start: .*no_such_flag"):
        tb.launch_tensorboard(".", 0, arguments=["--no_such_flag"])
