import runpy
from pathlib import Path

import pytest

import tbhandler as tb
from tbhandler.engine import train
from tests.support.logs import has_graph, steps, values
from tests.support.processes import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "name",
    ["with_keras", "with_lightning", "with_ignite", "loop_pytorch", "loop_jax", "loop_tensorflow"],
)
def test_a_script_learns_and_logs(name, monkeypatch, warnings):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    (training,) = Path("runs").glob("*/logs/*/training")
    assert values(training)[-1] < values(training)[0] and not warnings()
    assert steps(training) == sorted(set(steps(training)))


def test_an_engine_that_is_not_ours(warnings):
    runpy.run_path(str(ROOT / "examples/own_engine.py"))
    training, validation = "runs/own_engine/logs/0/training", "runs/own_engine/logs/0/validation"
    assert steps(training) == [*range(10, 201, 10), 205] and steps(validation) == [
        50,
        100,
        150,
        200,
    ]
    assert values(validation)[-1] < 0.1 < values(validation)[0] and not warnings()


def test_a_graph_mode_engine(warnings):
    runpy.run_path(str(ROOT / "examples/graph_mode_engine.py"))
    for phase, interval in (("training", 10), ("validation", 50)):
        folder = f"runs/graph_mode_engine/logs/0/{phase}"
        assert steps(folder) == list(range(interval, 201, interval)) and values(folder)[-1] < 0.01
        assert [record.step for record in tb.read_histograms(folder)] == [50, 100, 150, 200]
        assert has_graph(folder) and not warnings()


def test_the_gan(warnings):
    train(ROOT / "configs/digits_gan.ini", ["TRAINING.max_iter=260"])
    assert steps("runs", "loss/critic")[-1] == 260 and not warnings()
    assert len(list(Path("runs").rglob("*.png"))) == len(tb.read_images("runs", "samples")) == 2


def test_the_brain_segmentation(warnings):
    train(ROOT / "configs/brain_segmentation.ini", ["TRAINING.max_iter=40"])
    for tissue in ("grey", "white"):
        assert values("runs/brain/logs/0/validation", f"dice/{tissue}")[-1] > 0.6
    assert [image.value[:4] for image in tb.read_images("runs")] == [
        b"GIF8",
        b"\x89PNG",
        b"\x89PNG",
    ]
    assert tb.read_histograms("runs") and not warnings()
