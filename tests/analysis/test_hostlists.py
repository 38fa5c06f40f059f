from rackpulse.analysis.hostlists import fold, holds


def test_names_fold_as_slurms_do_and_odd_ones_stay_as_they_are():
    folded = fold(["n09", "n10", "n08", "n12", "@all", "a!b"])
    assert folded == "n[08-10,12],@all,a!b"
    assert [holds(folded, name) for name in ("n09", "@all", "n9", "n11", "n*")] == [
        True,
        True,
        False,
        False,
        False,
    ]
    assert holds("r[1-2]n[01-02],gpu3", "r2n01") and not holds("n[", "n")
