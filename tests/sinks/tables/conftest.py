import pytest

from tests.support.tables import SPEC


@pytest.fixture
def folder(tmp_path):
    """The empty folder of a table of numbers."""
    (tmp_path / SPEC.key).mkdir(parents=True)
    return tmp_path / SPEC.key
