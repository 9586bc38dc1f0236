"""Asking a real TensorBoard."""

import json
import time
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import tbhandler as tb

_open = build_opener(ProxyHandler({})).open


class Board:
    def __init__(self, url):
        self.url = url

    def raw(self, route, **query):
        with _open(f"{self.url}data/{route}?{urlencode(query)}", timeout=30) as response:
            return response.read()

    def get(self, route, **query):
        return json.loads(self.raw(route, **query))

    def curve(self, run, tag="loss"):
        return [(s, value) for _, s, value in self.get("plugin/scalars/scalars", run=run, tag=tag)]

    def steps(self, run, tag="loss"):
        return [step for step, _ in self.curve(run, tag)]

    def hparams(self):
        request = {
            "allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"],
            "startIndex": 0,
            "sliceSize": 100,
        }
        return self.get("plugin/hparams/session_groups", request=json.dumps(request))[
            "sessionGroups"
        ]


def eventually(check, secs=30):
    deadline = time.monotonic() + secs
    while True:
        try:
            return check()
        except (AssertionError, OSError, LookupError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@contextmanager
def serving(logdir, *, fast):
    flags = [f"--load_fast={str(fast).lower()}", "--reload_interval=1"]
    flags.append("--samples_per_plugin=scalars=100000,images=1000,text=1000,audio=1000")
    with tb.launch_tensorboard(logdir, 0, arguments=flags) as server:
        yield Board(server.url)


def on_both_loaders(logdir, check):
    for fast in (True, False):
        with serving(logdir, fast=fast) as board:
            eventually(lambda: check(board))
            time.sleep(0.3)  # a log that is half loaded may look right
            eventually(lambda: check(board), 5)
