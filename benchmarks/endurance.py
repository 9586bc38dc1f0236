"""What grows over 10,000 runs in one process, and over 10 million points in one run."""

import gc
import tempfile
import time

import psutil

import tbhandler as tb
from benchmarks.measure import duration


def usage():
    gc.collect()
    process = psutil.Process()
    return process.num_fds(), process.num_threads(), process.memory_info().rss / 1e6


def growth(name, work, count):
    """From the end of the first tenth of the work to the end of the last."""
    marks, times = [], []
    for tenth in range(10):
        start = time.perf_counter()
        for index in range(tenth * count // 10, (tenth + 1) * count // 10):
            work(index + 1)
        times.append((time.perf_counter() - start) / (count // 10))
        marks.append(usage())
    descriptors, threads, megabytes = (b - a for a, b in zip(marks[0], marks[-1], strict=True))
    grown = f"{descriptors:+} descriptors, {threads:+} threads, {megabytes:+.1f} MB"
    return name, grown, f"{duration(times[0])} each at first, {duration(times[-1])} at last", "flat"


def rows(seed):
    values = {f"tag_{n}": float(n + seed) for n in range(10)}
    with tempfile.TemporaryDirectory() as folder:

        def one_run(_):
            with tb.LoopLogger(folder) as log:
                log.epoch(1, values, values)

        yield growth("10,000 runs in one `model_dir`", one_run, 10_000)
        with tb.LoopLogger(folder, tensorboard_every_n=1) as log:
            yield growth(
                "a million steps of ten points", lambda step: log.training(step, values), 10**6
            )
