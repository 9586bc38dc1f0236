"""Timing contenders side by side."""

import gc
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

OURS = "ours"


class Result(NamedTuple):
    times: list
    size: int

    @property
    def secs(self):
        return min(self.times)


def race(contenders, repeats=5):
    """Each gets a new folder, and is timed from opening its writer to the data being in the file.

    They take turns, so that a change in the machine's speed hits all alike.
    """
    gc.collect()
    gc.freeze()  # else a collection through the frameworks' objects lands on someone at random
    times, sizes = {name: [] for name in contenders}, {}
    for _ in range(repeats):
        for name, work in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                gc.collect()
                start = time.perf_counter()
                work(folder)
                times[name].append(time.perf_counter() - start)
                sizes[name] = sum(p.stat().st_size for p in Path(folder).rglob("*tfevents*"))
    gc.unfreeze()
    return {name: Result(times[name], sizes[name]) for name in contenders}


def duration(secs):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(secs) >= size or unit == "µs":
            return f"{secs / size:.3g} {unit}"


def row(work, results, count, goal, ours=OURS, also=()):
    """Ratios to the fastest peer, and to those in `also`."""
    own = results[ours].secs
    peers = {name: result.secs for name, result in results.items() if not name.startswith(OURS)}
    named = dict.fromkeys([min(peers, key=peers.get), *also])
    ratios = ", ".join(f"{peers[name] / own:.1f}x {name}" for name in named)
    return work, duration(own / count), ratios, goal


def in_new_process(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as an installed package is
    return subprocess.run(command, env=cached, check=True, capture_output=True, text=True).stdout
