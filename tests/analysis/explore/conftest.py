import pytest

import rackpulse
from tests.support.explored import explored_store


@pytest.fixture(scope="session")
def views(tmp_path_factory):
    with rackpulse.connect(explored_store(tmp_path_factory.getbasetemp()).folder) as connection:
        yield connection
