"""Labels that a site gives its nodes, such as their rack and their cluster."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta

from rackpulse.config.section import Pattern, ShortName

LabelName = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,63}\Z")]
NodeLabels = dict[LabelName, dict[ShortName, Pattern]]
"""The nodes that have each label, by the label's name and then its value."""
RESERVED_NAMES = ("alertname", "alert_id", "severity", "node", "device", "job_id", "origin")


def labels_of(labels: Mapping[str, Mapping[str, str]], node: str) -> dict[str, str]:
    """If a node matches several values of one label, the last applies. The name "" matches only `*`."""
    from rackpulse.model.selections import read_selection  # An agent has no use for hostlists.

    return {
        name: value
        for name, values in labels.items()
        for value, nodes in values.items()
        if read_selection(nodes, f"the label {name} = {value}").has(node)
    }


def shared_labels(each: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Given each node's labels, return those that all the nodes have."""
    return {name: value for name, value in each[0].items() if all(one.get(name) == value for one in each)}
