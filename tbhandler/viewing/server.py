"""The server that `launch` starts. It prints its URL, and ends when its parent's pipe closes."""

from __future__ import annotations

import os
import sys
import threading
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

_HOST = "127.0.0.1"


def serve(logdir: str, port: str, *arguments: str) -> None:
    # With TensorFlow, TensorBoard starts seconds later and cannot open s3://.
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    if "://" in logdir:
        _read_through_fsspec(logdir.partition("://")[0])
        arguments = ("--load_fast=false", *arguments)
    from tensorboard import program

    def on_a_free_port(app: Any, flags: Any) -> Any:
        try:
            return program.WerkzeugServer(app, flags)
        except program.TensorBoardServerException:
            flags.port = 0
            return program.WerkzeugServer(app, flags)

    board = program.TensorBoard(server_class=on_a_free_port)
    board.configure(["tensorboard", *arguments], logdir=logdir, host=_HOST, port=int(port))
    url = board.launch()
    connection = HTTPConnection(_HOST, urlsplit(url).port)
    connection.request("GET", "/data/environment")
    connection.getresponse().read()
    print(url, flush=True)


def _read_through_fsspec(scheme: str) -> None:
    """Then it finds a store as the writers did, with the same endpoint and credentials."""
    from fsspec.config import conf

    sys.modules["boto3"] = None  # type: ignore[assignment]
    conf.setdefault(scheme, {})["use_listings_cache"] = False  # or new pieces would never show


if __name__ == "__main__":
    parent_watch = threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True)
    parent_watch.start()
    serve(*sys.argv[1:])
    parent_watch.join()
