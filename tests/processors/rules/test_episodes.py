import pytest

from rackpulse.processors.rules.episodes import Episodes, Finding
from rackpulse.processors.rules.responses import Responses


def found(severity="warning", summary="it is bad", node="n1", **more):
    return Finding(severity=severity, summary=summary, action="Look.", node=node, **more)


def live(verdicts, episodes=None):
    """Verdicts are by second. Gives each revision by its second."""
    episodes, revisions = episodes or Episodes(), {}
    for second, verdict in verdicts.items():
        episodes.observe("gpu_thermal", {"gpu": verdict}, second * 10**6)
        for revision in episodes.take_revisions(second * 10**6, Responses([])):
            revisions[second] = revision.alert
    return revisions


HELD = found(hold_s=60, flicker_s=20, clear_s=120)


@pytest.mark.parametrize(
    ("verdicts", "fires_at"),
    [
        ({0: HELD, 59: HELD, 60: HELD, 61: HELD}, [60]),
        ({0: HELD, 45: HELD, 50: None, 60: HELD}, [60]),
        ({0: HELD, 20: None, 30: HELD, 89: HELD, 90: HELD}, [90]),
        ({0: HELD, 10: None, 60: HELD, 120: HELD}, [120]),
        ({0: HELD, 50: found(hold_s=30), 59: found(hold_s=30), 60: found(hold_s=30)}, [60]),
        ({0: HELD, 40: found(hold_s=10), 50: found(hold_s=10)}, [50]),
        ({0: HELD, 10: found()}, [10]),
        ({0: HELD, 10: None, 100: None}, []),
    ],
    ids=["steady", "flicker", "break", "unseen break", "shorter hold", "much shorter", "no hold", "never"],
)
def test_when_a_hold_is_over(verdicts, fires_at):
    assert list(live(verdicts)) == fires_at


def test_a_relapse_keeps_the_id_and_a_later_fault_has_another():
    bad = found(clear_s=120)
    revisions = live({0: bad, 119: None, 120: bad, 239: None, 240: None, 241: bad})
    assert {second: one.revision for second, one in revisions.items()} == {0: 1, 240: 2, 241: 1}
    assert revisions[0].id == revisions[240].id != revisions[241].id
    assert live({0: bad})[0].id == revisions[0].id != live({0: found(node="n2")})[0].id


def test_severity_only_rises_and_jobs_only_gather():
    revisions = live({0: found(jobs=("1",)), 1: found("critical"), 2: found("info"), 3: found(jobs=("2",))})
    assert {second: (one.severity, one.jobs) for second, one in revisions.items()} == {
        0: ("warning", ("1",)),
        1: ("critical", ("1",)),
        3: ("critical", ("1", "2")),
    }


def test_moving_figures_are_told_every_quarter_of_an_hour_and_a_new_gist_at_once():
    verdicts = {second: found(summary=f"at {second}") for second in (0, 899, 900, 901)}
    assert list(live(verdicts | {902: found(gist="new"), 5000: found(gist="new")})) == [0, 900, 902]


def test_text_from_a_node_is_one_printable_line():
    assert live({0: found(summary="a\nb\x1b")})[0].summary == r"a\nb\x1b"


def test_closing_tells_why_and_says_nothing_of_what_never_fired():
    episodes = Episodes()
    firing = live({10: found()}, episodes)[10]
    episodes.observe("gpu_thermal", {"pending": HELD}, 0)
    episodes.close(lambda *_: True, 0, "it was retired")
    [(closed, _)] = episodes.take_revisions(0, Responses([]))
    assert (closed.id, closed.evidence["closed"], episodes) == (firing.id, "it was retired", Episodes())
    assert closed.resolved_at == closed.started_at  # The clock went back.
