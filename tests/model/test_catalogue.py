from typing import Annotated

import pytest

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Gauge, Key
from rackpulse.model.readings.base import Int, Name, Reading


class NumaReading(Reading):
    node: Annotated[Name, Key("The NUMA node")]


class QueueReading(Reading):
    waiting: Annotated[Int, Gauge("Samples in the queue", column="samples")] = None


@pytest.mark.parametrize(("reading", "name"), [(NumaReading, "node"), (QueueReading, "samples")])
def test_a_metric_cannot_replace_a_column_that_every_row_has(reading, name):
    with pytest.raises(TypeError, match=f"{reading.__name__} cannot have `{name}`"):
        Family("new", reading, "device", is_slow=True)
