import sqlite3
from contextlib import closing

import pytest

from rackpulse.sinks.notify.outbox import OUTBOX_VERSION, open_outbox
from rackpulse.system.errors import RackpulseError


def test_a_second_notify_is_refused(tmp_path):
    with open_outbox(tmp_path), pytest.raises(RackpulseError, match="another notify"), open_outbox(tmp_path):
        pass


def test_an_outbox_of_a_newer_release_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "outbox.sqlite")) as db:
        db.execute(f"PRAGMA user_version = {OUTBOX_VERSION + 1}")
    with pytest.raises(RackpulseError, match="newer release"), open_outbox(tmp_path):
        pass


def test_a_damaged_outbox_is_named(tmp_path):
    (tmp_path / "outbox.sqlite").write_text("junk" * 1000)
    with (
        pytest.raises(RackpulseError, match=r"outbox\.sqlite: file is not a database"),
        open_outbox(tmp_path),
    ):
        pass
