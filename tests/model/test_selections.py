import pytest

from rackpulse.model.selections import read_selection
from rackpulse.system.errors import RackpulseError

NODES = ["sim001", "sim006", "sim010", "gpu1", "<b>[x] y"]


@pytest.mark.parametrize(
    ("typed", "chosen", "unmatched"),
    [
        ("sim001, sim006", ["sim001", "sim006"], ""),
        ("sim001\r\nsim006\t", ["sim001", "sim006"], ""),
        ("sim00*", ["sim001", "sim006"], ""),
        ("sim[001, 010] gpu?", ["sim001", "sim010", "gpu1"], ""),
        ("sim001,sim02", ["sim001"], "sim02"),
        ("sim[005-007],cpu*", ["sim006"], "sim[005,007],cpu*"),
        ("gpu1, <b>[x] y", ["gpu1", "<b>[x] y"], ""),
    ],
)
def test_names_hostlists_and_patterns(typed, chosen, unmatched):
    selection = read_selection(typed)
    assert (list(filter(selection.has, NODES)), selection.unmatched(NODES)) == (chosen, unmatched)


@pytest.mark.parametrize("typed", ["sim[001-", "sim001]", "sim[3-1]", "sim[1-2]*", "a[1-125000],b[1-125001]"])
def test_what_is_no_hostlist_is_refused(typed):
    with pytest.raises(RackpulseError, match="no hostlist"):
        read_selection(typed)
