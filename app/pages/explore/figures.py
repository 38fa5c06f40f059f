"""An answer's numbers in the units that people use."""

import pandas as pd
from natsort import natsorted

from rackpulse.analysis.explore.answer import Answer
from rackpulse.analysis.explore.formatting import length, series_name
from rackpulse.app.components.charts import human_unit
from rackpulse.presentation.formatting import amount
from rackpulse.system.logs import printable


def figure(value: float, unit: str) -> str:
    unit, per = human_unit(unit, abs(value))
    return f"{amount(value / per)}{'' if unit == '%' else ' '}{unit}".strip()


def axis_unit(answer: Answer, peak: float) -> tuple[str, float]:
    """Its name, and how many of the metric's own make one."""
    unit, per = human_unit(answer.question.metric.unit, peak)
    if answer.question.metric.kind == "increase":
        unit = f"{unit} per {length(answer.plan.step_s)}".strip()
    return unit, per


def named_points(answer: Answer) -> tuple[pd.DataFrame, dict[int, str]]:
    """The points with their `series`, and the names by id, in natural order."""
    points = answer.series.points.to_pandas()
    drawn = set(points["id"].unique().tolist())
    names = {
        one["id"]: printable(series_name(answer.question, one))
        for one in answer.series.summaries
        if one["id"] in drawn
    }
    points["series"] = points.pop("id").map(names)
    return points, dict(natsorted(names.items(), key=lambda item: item[1]))
