import msgspec
import pytest

from rackpulse.analysis.checks import stored
from rackpulse.analysis.checks.export import from_records, to_records
from rackpulse.model import encode
from rackpulse.model.checks import PortErrors
from rackpulse.model.messages import MAX_MESSAGE_BYTES, check_messages
from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.processors.rules.cluster.last_seen import LastSeen
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.views.create import connect_views
from rackpulse.system.errors import RackpulseError
from tests.support.matrices import checked, matrix, names
from tests.support.samples import ingest, query


def rich_check(count=6):
    rows = matrix(count, slow={"n1": None, ("n2", "n3"): 50}, details={"peak_gbps": 101.5}, error="'; --")
    return checked(
        rows, port_errors=[PortErrors(node="n1", device="mlx5_0", counter="link_downed", increase=1)]
    )


def read(store, check_id):
    with connect_views(store.folder, stored.VIEWS) as views:
        return stored.read_checks(views, [check_id], None)


def test_a_check_comes_back_whole_and_once_by_either_path(store):
    check = rich_check(90)
    messages = list(check_messages(check))
    assert len(messages) > 1 and max(len(encode(one)) for one in messages) < MAX_MESSAGE_BYTES
    ingest(store, *messages[:-1])
    assert read(store, check.id) == []
    ingest(store, *messages)
    assert read(store, check.id) == [check]
    store_checks(store, [check])
    assert query(store, "select count(*), min(unit) from checks") == [(90 * 89 // 2, "Gb/s")]


def test_a_checks_message_is_no_sign_of_a_nodes_life(store):
    ingest(store, *check_messages(rich_check()))
    assert (query(store, "from nodes"), LastSeen(Checkpoints(store.storage)).read(0)) == ([], {})


def test_checks_are_found_by_id_and_by_their_nodes(store):
    runs = [checked(matrix(8), 10), checked(matrix(4), 11), checked(matrix(3), 20)]
    store_checks(
        store, [*runs, checked(matrix(8), 30, is_complete=False), checked(matrix(8), 40, origin="imported")]
    )
    with connect_views(store.folder, stored.VIEWS) as views:
        assert [one.id for one in stored.earlier_checks(views, names(8))] == ["run11", "run10"]
        assert [stored.find_check(views, prefix) for prefix in ("last", "run2")] == ["run40", "run20"]
        for prefix, message in [("run1", "several checks"), ("x", "no check whose id starts with 'x'")]:
            with pytest.raises(RackpulseError, match=message):
                stored.find_check(views, prefix)


def test_a_check_survives_json():
    check = rich_check()
    records = msgspec.json.decode(msgspec.json.encode(list(to_records(check))))
    assert from_records(records) == check
    with pytest.raises(ValueError, match="one row of the kind"):
        from_records(records[:-1])
    with pytest.raises(ValueError, match="row 1 is malformed"):
        from_records([records[0] | {"value": -1}, *records[1:]])
