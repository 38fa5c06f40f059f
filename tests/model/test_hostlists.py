import pytest

from rackpulse.model.hostlists import expand, fold, holds
from rackpulse.model.selections import read_selection
from rackpulse.system.errors import RackpulseError


@pytest.mark.parametrize("selection", ["n[1-99999999]", "n[1-99999999999]", "r[1-9999]n[1-9999]"])
def test_a_huge_range_is_refused_before_it_is_spelled_out(selection):
    with pytest.raises(RackpulseError, match="limit of 250,000 nodes"):
        read_selection(selection, "The filter")
    assert not holds(selection, "n1")


@pytest.mark.parametrize("selection", ["n1 n2", "n1, n2", "m[1-2] n[1-2]"])
def test_spaces_part_names_as_commas_do(selection):
    assert [read_selection(selection).has(name) for name in ("n1", "n2", "n3")] == [True, True, False]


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


def test_a_long_number_after_a_range_is_refused():
    with pytest.raises(RackpulseError, match="too many digits"):
        read_selection("n[1-2]2147483648", "The filter")
    assert not holds("n[1-2]2147483648", "n1")


@pytest.mark.parametrize("selection", ["n[-300000-2]", "n[1-300_000]", "n[1-+300000]"])
def test_no_spelling_of_a_number_gets_around_the_limit(selection):
    with pytest.raises(RackpulseError, match="no list of ranges"):
        read_selection(selection, "The filter")


def test_digits_before_a_range_are_part_of_the_name_as_in_slurm():
    assert expand("n1[8-12]", most=10) == ["n18", "n19", "n110", "n111", "n112"]
    assert expand("n1[08-10]", most=10) == ["n108", "n109", "n110"]
    assert not holds("n1[8-12]", "n20")
