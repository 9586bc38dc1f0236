import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tbhandler.cli import main
from tbhandler.reading import plot
from tbhandler.reading.runs import group_runs
from tbhandler.reading.scalars import read_folders
from tests.support.logs import decode, names

FORMULA = '=HYPERLINK("x")$_'


@pytest.fixture(autouse=True)
def two_runs():
    for lr, accuracies in ((0.1, [0.5, 0.75, 0.625]), (0.2, [0.25, math.nan])):
        with tb.Run("out") as run:
            run.write_config({"lr": lr, "same": 1, "note": f"\x1b[{lr}"})
            for step, accuracy in enumerate(accuracies, start=1):
                run.training.write(step, {"loss": step, FORMULA: -1}, wall_time=1e9 + step * 60)
                run.validation.write(step, {"accuracy": accuracy}, wall_time=1e9 + step * 60)
    with tb.Run("out", 2) as run:
        run.write_config({"lr": 0.05})
        run.training.write(3, {"loss": 9, "../up": tb.Image(np.eye(2))}, wall_time=1e9 + 3660)


def table(capsys, *options):
    assert main(["runs", "out", *options]) == 0
    lines = capsys.readouterr().out.splitlines()
    return [[cell.strip() for cell in line.split("  ") if cell] for line in lines]


def test_runs(capsys):
    header, first, second = table(capsys)
    assert header == ["run", "start", "duration", "last step", "accuracy", "lr", "note"]
    assert first[0] == "0" and first[2:] == ["0:02:00", "3", "0.625", "0.1", r"'\x1b[0.1'"]
    assert second[1].startswith("2001-09-0") and second[2:6] == [
        "1:00:00",
        "3",
        "nan",
        "0.2 > 0.05",
    ]
    best = table(capsys, "--best", "accuracy:max")
    assert [row[4:6] for row in best] == [["best step", "accuracy"], ["2", "0.75"], ["1", "0.25"]]


def test_export_formats_agree():
    import pandas

    for name in ("a.csv", "a.jsonl", "a.parquet"):
        assert main(["export", "out", "-o", name]) == 0
    expected = tb.read_scalars("out/logs").to_pandas()
    assert pandas.read_parquet("a.parquet").equals(expected)
    assert pandas.read_csv("a.csv").replace(f"'{FORMULA}", FORMULA).equals(expected)
    lines = Path("a.jsonl").read_text().splitlines()
    rows = pandas.DataFrame(json.loads(line, parse_constant=pytest.fail) for line in lines)
    assert rows.astype({"value": float}).equals(expected)
    assert ",=" not in Path("a.csv").read_text().replace('"', "")


def test_a_wide_table_keeps_repeated_steps_and_tags_named_like_its_columns():
    with tb.Writer("log") as writer:
        for step, values in ((2, {"step": 1}), (1, {"step": 2, FORMULA: -3}), (2, {"step": 4})):
            writer.write(step, values)
    assert main(["export", "log", "-o", "wide.csv", "--wide"]) == 0
    assert list(csv.reader(Path("wide.csv").read_text().splitlines())) == [
        ["run", "step", f"'{FORMULA}", "step (tag)"],
        [".", "1", "-3.0", "2.0"],
        [".", "2", "", "1.0"],
        [".", "2", "", "4.0"],
    ]


def test_images_stay_inside_the_target():
    assert main(["export", "out", "--images", "target"]) == 0
    (image,) = Path().rglob("*.png")
    assert image.parts[:3] == ("target", "1", "training") and image.name == "00000003.png"
    assert decode(image.read_bytes()).tolist() == [[255, 0], [0, 255]]


def test_a_plot_overlays_phases_compares_runs_and_marks_resumes():
    assert main(["plot", "out", "-o", "curves.png", "--smoothing", "0.5"]) == 0
    assert decode(Path("curves.png").read_bytes()).shape[1] > 1500
    figure = plot.draw(group_runs(read_folders("out/logs", None, progress=False)), ["loss"], 0)
    first, second, resume = figure.axes[0].lines
    assert (list(first.get_ydata()), list(second.get_ydata())) == ([1, 2, 3], [1, 2, 9])
    assert resume.get_xdata() == [2, 2] and first.get_color() != second.get_color()
    np.testing.assert_allclose(plot.smooth(np.array([1, np.nan, 4]), 0.5), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("runs absent", "no TensorBoard event files"),
        ("runs out --best accuracy", "expected TAG:max or TAG:min"),
        ("runs out --best acuracy:max", "did you mean accuracy"),
        ("export out", "needs -o FILE"),
        ("export out -o a.xlsx", "expected .csv, .jsonl, .parquet"),
        ("export out -o a.csv --tags los", "did you mean loss"),
        ("plot out --runs 7", "the known ones are 0, 1"),
        ("plot out --tags los", "did you mean loss"),
        ("plot out --smoothing 1", "below 1"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(arguments, message, capsys):
    assert main(arguments.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and names(".") == ["out"]
