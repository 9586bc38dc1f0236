"""Prints a Markdown table for each part: `python -m benchmarks [--seed N] [PART ...]`."""

import argparse
import importlib
import logging
import os
import warnings

PARTS = ("scalars", "heavy", "training", "reading", "endurance")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seed", type=int, default=0, help="chooses other inputs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for name in arguments.parts or PARTS:
        part = importlib.import_module(f"benchmarks.{name}")
        print(f"\n### {name.capitalize()}\n\n| Work | Ours | Against | Goal |\n|---|---|---|---|")
        for row in part.rows(arguments.seed):
            print(f"| {' | '.join(row)} |", flush=True)


main()
