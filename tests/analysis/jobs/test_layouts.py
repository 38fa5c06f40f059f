from rackpulse.analysis.jobs.layouts import jobs_table


def test_long_names_keep_their_ends_and_a_ranking_shows_its_figure():
    headings = {heading.column: heading for heading in jobs_table("energy")}
    names = [headings["name"].text({"name": f"llama-finetune-sweep-lr-3e-4-seed-{seed}"}) for seed in (1, 2)]
    assert [name[-7:] for name in names] == ["-seed-1", "-seed-2"] and len(names[0]) == 24
    assert "unused_kwh" in headings and "unused_kwh" not in {one.column for one in jobs_table("newest")}
