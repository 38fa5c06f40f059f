"""The figures over all scenarios, the targets that they miss, and what went wrong where."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.alerts.scenarios import START_US
from benchmarks.alerts.scoring import Episode, Outcome
from rackpulse.model.units import MICRO

MIN_RECALL = MIN_PRECISION = 0.98
MIN_RIGHT_CULPRITS = 0.9
MAX_DELAY_S = 180
MAX_MEDIAN_HANG_DELAY_S = 60
_ROW = "{:<24}{:>7}{:>8}{:>11}{:>9}{:>10}{:>9}"


class Figures(NamedTuple):
    """None where there is nothing to count."""

    faults: int
    recall: float | None
    precision: float | None
    right_culprits: float | None
    """As a share of the faults that were found."""
    median_delay_s: float | None
    longest_delay_s: float | None


def figures_of(outcomes: Sequence[Outcome]) -> Figures:
    faults = sum(outcome.label is not None for outcome in outcomes)
    delays_s = [outcome.delay_s for outcome in outcomes if outcome.delay_s is not None]
    true_alerts = sum(len(outcome.true_alerts) for outcome in outcomes)
    false_alarms = sum(len(outcome.false_alarms) for outcome in outcomes)
    return Figures(
        faults,
        _share(len(delays_s), faults),
        _share(true_alerts, true_alerts + false_alarms),
        _share(sum(outcome.has_right_culprit for outcome in outcomes), len(delays_s)),
        statistics.median(delays_s) if delays_s else None,
        max(delays_s, default=None),
    )


def table(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """The last row's precision includes the healthy cluster's false alarms."""
    kinds = dict.fromkeys(outcome.kind for outcome in outcomes if outcome.label)
    groups = {kind: [outcome for outcome in outcomes if outcome.kind == kind] for kind in kinds}
    groups |= {
        "hangs after work": list(filter(_is_hang_after_work, outcomes)),
        "stragglers": list(filter(_is_straggler, outcomes)),
        "all": list(outcomes),
    }
    yield _ROW.format("kind", "faults", "recall", "precision", "culprit", "median s", "most s")
    for name, group in groups.items():
        cells = zip(figures_of(group), ("d", ".3f", ".3f", ".3f", ".0f", ".0f"), strict=True)
        yield _ROW.format(name, *("-" if figure is None else format(figure, spec) for figure, spec in cells))


def mistakes(outcome: Outcome) -> Iterator[str]:
    where = f"--kinds {outcome.kind} --seed {outcome.seed}"
    if label := outcome.label:
        fault = f"{_place(label.node, label.device, label.job_id)} from {_clock(label.span.start_us)}"
        if not outcome.detection:
            yield f"missed ({where}): no {' or '.join(label.detected_by)} for {fault}"
        elif not outcome.has_right_culprit:
            yield f"wrong culprit ({where}): it was {fault}, but {describe(outcome.detection)}"
        if _is_late(outcome):
            yield f"late ({where}): {outcome.delay_s:.0f} s for {fault}"
    for episode in outcome.false_alarms:
        yield f"false alarm ({where}): {describe(episode)}"


def missed_targets(outcomes: Sequence[Outcome]) -> Iterator[str]:
    figures = figures_of(outcomes)
    for name, figure, least in [
        ("recall", figures.recall, MIN_RECALL),
        # Alone, the healthy cluster has no true alert, so that a single warning would make it 0.
        ("precision", figures.precision if figures.faults else None, MIN_PRECISION),
        ("the share of right culprits", figures.right_culprits, MIN_RIGHT_CULPRITS),
    ]:
        if figure is not None and figure < least:
            yield f"{name} is {figure:.3f}, below {least}"
    if late := sum(map(_is_late, outcomes)):
        yield f"hangs and stragglers named after more than {MAX_DELAY_S} s: {late}"
    delay_s = figures_of(list(filter(_is_hang_after_work, outcomes))).median_delay_s
    if delay_s is not None and delay_s > MAX_MEDIAN_HANG_DELAY_S:
        yield f"the median delay of hangs is {delay_s:.0f} s, above {MAX_MEDIAN_HANG_DELAY_S}"
    if critical := healthy_alarms(outcomes).count("critical"):
        yield f"critical alerts on healthy nodes: {critical}"


def healthy_alarms(outcomes: Sequence[Outcome]) -> list[str]:
    """Their severities."""
    return [episode.severity for outcome in outcomes if not outcome.label for episode in outcome.false_alarms]


def describe(episode: Episode) -> str:
    alert = episode.first
    place = _place(alert.node, alert.device, alert.job_id)
    return f"{_clock(episode.published_us)} {episode.severity} {alert.rule} on {place}: {alert.summary}"


def _is_hang_after_work(outcome: Outcome) -> bool:
    """A hang at the start cannot be told from a slow start-up, so it has no target for its delay."""
    return outcome.kind.startswith("hang_") and outcome.kind != "hang_at_start"


def _is_straggler(outcome: Outcome) -> bool:
    return outcome.kind.startswith("straggler_")


def _is_late(outcome: Outcome) -> bool:
    return (_is_hang_after_work(outcome) or _is_straggler(outcome)) and (outcome.delay_s or 0) > MAX_DELAY_S


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _place(node: str | None, device: str | None, job_id: str | None) -> str:
    return " ".join(filter(None, [node, device, job_id and f"job {job_id}"])) or "the cluster"


def _clock(at_us: int) -> str:
    """Since the scenario's start."""
    minutes, seconds = divmod((at_us - START_US) // MICRO, 60)
    return f"{minutes}:{seconds:02}"
