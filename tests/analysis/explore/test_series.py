from tests.support.explored import ask, points


def test_a_silence_is_a_gap(views):
    stretches = points(ask(views, metric="cpu.cores", on="n3"), "stretch")["all"]
    assert stretches == dict.fromkeys(range(20), 0) | dict.fromkeys(range(40, 60), 1) | {200: 2}


def test_a_node_that_is_sampled_once_a_minute_has_an_unbroken_line(views):
    answer = ask(views, on="n2")
    assert points(answer, "stretch")["all"] == dict.fromkeys(range(0, 300, 60), 0)
    assert answer.plan.is_step_lengthened


def test_uneven_imported_rows_are_no_gap_but_a_long_silence_is(views):
    answer = ask(views, 0, 600, metric="cpu.cores", on="old")
    assert points(answer, "stretch")["all"] == {0: 0, 120: 0, 180: 0, 420: 1}


def test_counts_of_steps_that_are_open_or_sampled_in_part_are_flagged(views):
    def flagged(**asked):
        answer = ask(views, 0, 3600, metric="nic.new_errors", **asked)
        return [second for second, is_partial in points(answer, "is_partial")["all"].items() if is_partial]

    assert flagged(on="n1") == []
    assert flagged(on="n1", now_s=290) == [240]
    assert flagged(on="n4") == [0, 120]  # 50 s and 10 s of increases.


def test_the_period_before_is_moved_onto_this_one(views):
    answer = ask(views, 150, 250, metric="cpu.mem_used_bytes", on="n1", compare="true")
    assert points(answer)["all"] == dict.fromkeys(range(150, 250), 5 * 2**30)
    assert points(answer, is_before=True)["all"] == dict.fromkeys(range(150, 250), 2**30)
    summary = answer.series.summaries[0]
    assert (summary["mean"], summary["before"], summary["last"]) == (5 * 2**30, 2**30, 5 * 2**30)


def test_a_steady_count_is_compared_without_its_open_step_and_without_overlap(views):
    # The counter grows by 2 a second. Steps are of 30 s, and the last one is open.
    asked = {"metric": "nic.symbol_errors", "on": "n1", "compare": "true", "steps": 4}
    [summary] = ask(views, 190, 310, now_s=310, **asked).series.summaries
    assert (summary["compared"], summary["before"], summary["change_pct"]) == (2 * 90, 2 * 90, 0)
    [summary] = ask(views, 160, 280, **asked).series.summaries
    assert (summary["sum"], summary["compared"], summary["before"]) == (2 * 150, 2 * 120, 2 * 120)


def test_a_count_has_no_change_against_a_period_that_was_sampled_for_less_time(views):
    [summary] = ask(views, 60, 300, metric="nic.symbol_errors", on="n1", compare="true").series.summaries
    assert (summary["compared"], summary["before"], summary["change_pct"]) == (2 * 240, 2 * 59, None)


def test_of_too_many_series_the_extremes_are_drawn_and_the_rest_form_a_band(views):
    # Means: n1's GPUs 10.3 and 30, n2's 50, n5's 40. The first has the spike.
    asked = {"on": "n[1-2],n5", "by": "device", "series": 2}
    assert points(ask(views, rank="lowest", **asked)).keys() == {"n1 GPU 0", "n1 GPU 1"}
    assert points(ask(views, **asked)).keys() == {"n2 GPU 0", "n1 GPU 0"}
    answer = ask(views, rank="highest", **asked)
    assert points(answer).keys() == {"n2 GPU 0", "n5 GPU 0"}
    assert len(answer.series.summaries) == 4
    assert answer.series.others["high"].to_pylist() == [30, 100, 30, 30, 30]
