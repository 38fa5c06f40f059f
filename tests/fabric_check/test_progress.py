from rackpulse.fabric_check import progress


def test_the_time_left_follows_the_pace_so_far_and_grows_with_retests(monkeypatch):
    shown, clock_s = [], 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock_s)
    steps = progress.Progress(lambda *told: shown.append(told[1:]))
    steps.plan(3)
    for extra_steps in (0, 0, 2, 1, 0):
        steps.begin("", extra_steps)
        clock_s += 10
    assert shown == [(0, 3, None), (1, 3, 20), (2, 5, 30), (3, 5, 20), (4, 5, 10)]
