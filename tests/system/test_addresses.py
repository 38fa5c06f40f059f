import pytest

from rackpulse.system.addresses import Bucket, cache_folder, local_folder, state_folder


@pytest.mark.parametrize(
    ("given", "state", "cache"),
    [
        ("/srv/xdg", "/srv/xdg", "/srv/xdg"),
        ("~/xdg", "/home/ann/xdg", "/home/ann/xdg"),
        ("", "/home/ann/.local/state", "/home/ann/.cache"),
        ("relative", "/home/ann/.local/state", "/home/ann/.cache"),
    ],
)
def test_local_folders_do_not_depend_on_the_working_folder(monkeypatch, given, state, cache):
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.setenv("XDG_STATE_HOME", given)
    monkeypatch.setenv("XDG_CACHE_HOME", given)
    assert str(state_folder("sessions")) == f"{state}/rackpulse/sessions"
    assert str(local_folder(Bucket("site", "a"))) == f"{state}/rackpulse/buckets/site%2Fa"
    assert str(cache_folder()) == f"{cache}/rackpulse/files"
