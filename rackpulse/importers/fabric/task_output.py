"""Splits a log by task, using the labels that `srun -l`, `mpirun` and `pdsh` put before each line."""

import re
from collections import defaultdict
from collections.abc import Collection

from rackpulse.importers.text import TextFile, plain_line

Lines = list[tuple[int, str]]
"""Lines, each with its line number in the file."""

_LABEL = re.compile(r"\s*([^\s#:]{1,200}):")


def has_line(file: TextFile, word: str, pattern: re.Pattern[str]) -> bool:
    """Whether any line matches, since debug output may come first. `word` is a quick first filter."""
    return any(pattern.match(_split(line)[1]) for line in file.lines if word in line)


def by_task(file: TextFile, header: re.Pattern[str]) -> dict[str, Lines]:
    """The lines of each task that printed `header`, by label. Unlabelled output has the label ""."""
    labels = {label for label, text in map(_split, file.lines) if header.match(text)}
    tasks: dict[str, Lines] = defaultdict(list)
    for number, line in enumerate(file.lines, 1):
        label, text = _split(line)
        if label in labels:
            tasks[label].append((number, text))
        elif "" in labels:
            tasks[""].append((number, plain_line(line)))
    return tasks


def label_notes(label: str, labels: Collection[str]) -> list[str]:
    return [f"These are the lines labelled {label}."] if label and len(labels) > 1 else []


def _split(line: str) -> tuple[str, str]:
    match = _LABEL.match(line := plain_line(line))
    return (match[1], line[match.end() :]) if match else ("", line)
