"""Charts of several scalars, for the Custom Scalars tab."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorboard.plugins.custom_scalar import layout_pb2

from tbhandler.events.values import LAYOUT, Value, tensor_value
from tbhandler.summaries.base import Summary

_ONLY_TAG_READ = "custom_scalars__config__"


class Layout(Summary):
    """`{category: {chart title: (type, tags)}}`; a folder has one, whatever its tag.

    The type "Multiline" takes regular expressions, and "Margin" a value, lower and upper tag.

        writer.write(0, {"layout": Layout({"GAN": {"losses": ("Multiline", ["loss/.*"])}})})
    """

    def __init__(self, categories: Mapping[str, Mapping[str, tuple[str, Sequence[str]]]]) -> None:
        self.categories = categories

    def encode(self, tag: str) -> list[Value]:
        layout = layout_pb2.Layout()
        for category_title, charts in self.categories.items():
            category = layout.category.add(title=category_title)
            for title, (chart_type, tags) in charts.items():
                chart = category.chart.add(title=title)
                if chart_type.lower() == "multiline" and not isinstance(tags, str):
                    chart.multiline.tag.extend(tags)
                elif chart_type.lower() == "margin" and len(tags) == 3:
                    chart.margin.series.add(value=tags[0], lower=tags[1], upper=tags[2])
                else:
                    raise ValueError(
                        f"got {(chart_type, tags)!r} for the chart {title!r}; expected "
                        "('Multiline', [tags]) or ('Margin', [value, lower, upper])"
                    )
        return [tensor_value(_ONLY_TAG_READ, LAYOUT, layout.SerializeToString())]
