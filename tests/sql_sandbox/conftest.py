import pytest

from tests.support.samples import ingest, sample


@pytest.fixture
def filled(store):
    ingest(store, sample(0, cpu={"cores": 8}))
    return store
