import io

from rackpulse.sinks.storage.sql_files import SqlFiles


def test_a_file_that_is_being_closed_is_not_handed_out_again(tmp_path):
    """Closing releases the GIL, so another of DuckDB's threads can open the same path meanwhile."""
    (path := tmp_path / "a.parquet").write_bytes(b"content")
    reopened = []

    class Interrupted(io.FileIO):
        def close(self):
            if not reopened:
                reopened.append(files.open("a"))
            super().close()

    files = SqlFiles(lambda _: Interrupted(path))
    files.open("a")
    assert reopened[0].read(7) == b"content"
