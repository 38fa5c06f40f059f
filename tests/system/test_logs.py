from rackpulse.system.logs import Warnings, printable


def test_a_lasting_fault_is_logged_once_and_again_after_it_had_ended(caplog):
    warnings = Warnings()
    for message in ("down", "still down"):
        warnings.warn("link", message)
    warnings.warn("disk", "full")
    warnings.clear("link", "up")
    warnings.warn("link", "down again")
    assert [one.message for one in caplog.records if one.levelname == "WARNING"] == [
        "down",
        "full",
        "down again",
    ]


def test_control_characters_are_spelt_out():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
