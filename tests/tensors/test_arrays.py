"""What a masked array hides counts nowhere."""

import io
import wave

import numpy as np
import pytest

import tbhandler as tb
from tbhandler.events.values import array_of
from tests.support.logs import decode, events, values


def written(value):
    with tb.Writer("log") as writer:
        writer.write(1, {"it": value})
    return events("log")[-1].summary.value[0]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
@pytest.mark.parametrize("buckets", [4, [0, 2, 4, 100]])
def test_a_histogram_leaves_masked_values_out(dtype, buckets):
    data = np.ma.masked_greater(np.array([[1, 2, 99], [3, 99, 4]], dtype), 50)
    counts, edges = np.histogram(data.compressed(), buckets)
    expected = np.column_stack([edges[:-1], edges[1:], counts])
    np.testing.assert_allclose(
        array_of(written(tb.Histogram(data, buckets=buckets)).tensor), expected
    )


def test_a_masked_scalar_is_not_a_number():
    written(np.ma.masked_all(3).mean())
    written(np.ma.array([5.0], mask=False))
    np.testing.assert_equal(values("log", "it"), [np.nan, 5])


@pytest.mark.parametrize(
    ("data", "shown"),
    [(np.array([[0.2, 1.0, -999]]), [51, 255, 0]), (np.array([[51, 60, 9]], "u1"), [51, 60, 0])],
)
def test_a_masked_pixel_is_black_and_stretches_no_range(data, shown):
    image = written(tb.Image(np.ma.array(data, mask=[[0, 0, 1]]))).image
    assert decode(image.encoded_image_string).tolist() == [shown]


def test_a_masked_sample_is_silent():
    audio = written(tb.Audio(np.ma.array([5, 6, 7], "i2", mask=[0, 1, 0])))
    with wave.open(io.BytesIO(audio.tensor.string_val[0])) as file:
        assert np.frombuffer(file.readframes(3), "<i2").tolist() == [5, 0, 7]


def test_a_pr_curve_leaves_masked_examples_out():
    masked = tb.PRCurve(np.ma.masked_less([0, 1, -1], 0), [0.2, 0.9, 0.5])
    assert written(masked).tensor == written(tb.PRCurve([0, 1], [0.2, 0.9])).tensor
