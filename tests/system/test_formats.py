import csv
import io

import pytest

from rackpulse.system.formats import write_csv


def written(*rows):
    file = io.StringIO()
    write_csv(rows, file)
    return file.getvalue()


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@a", "\tx", "\rx", " =1", "\n=1"])
def test_a_formula_stays_text(formula):
    assert list(csv.reader(io.StringIO(written([formula, -1]), newline=""))) == [[f"'{formula}", "-1"]]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("parting", ["\r", "\n", ",", ";", "\t", '",'])
def test_a_formula_cannot_break_out_of_its_field(parting, delimiter):
    text = f"job{parting}=1+1"
    assert list(csv.reader(io.StringIO(written([text]), newline=""), delimiter=delimiter)) == [[text]]


def test_a_row_of_one_null_is_still_a_row():
    assert written([None], [None, None], [True]) == '""\n,\ntrue\n'
