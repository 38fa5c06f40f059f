import pytest

from rackpulse.producers.collectors.sensors import BmcCollector, SensorCollector
from tests.support.trees import errors, guarded, program, write

SDR = """Inlet Temp       | 04h | ok  |  7.1 | 23 degrees C
Temp             | 0Eh | ok  |  3.1 | 55.5 degrees C
Temp             | 0Fh | ok  |  3.2 | 57 degrees C
Exhaust Temp     | 01h | ns  |  7.1 | No Reading
"""


def test_the_x86_capture(capture):
    source = guarded(SensorCollector, capture("host/host-mixed-x86.tar.gz"))
    readings = source.collect()
    for chip in ("coretemp@coretemp.0", "coretemp@coretemp.1"):
        found = [(one.temp_mc, one.role) for one in readings if one.device == chip]
        assert found == [(degrees * 1000, "cpu") for degrees in (55, 54, 52, 53, 50)]
    assert any(one.device == "hwmon4" for one in readings)  # It has no name.
    assert errors(source) == ["inlet air: no hardware monitor has it; see the bmc source"]


@pytest.mark.parametrize(
    ("label", "role"),
    [
        ("01-Inlet Ambient", "inlet"),
        ("PSU1 Inlet Temp", "other"),
        ("Coolant Inlet", "other"),
        ("CPU1 Temp", "cpu"),
    ],
)
def test_only_the_chassis_inlet_is_inlet_air(tmp_path, label, role):
    files = {"name": "board", "temp1_input": "-2500", "temp1_label": label, "temp2_input": "garbage"}
    write(tmp_path, {f"sys/class/hwmon/hwmon0/device/{name}": value for name, value in files.items()})
    assert [(one.temp_mc, one.role) for one in guarded(SensorCollector, tmp_path).collect()] == [
        (-2500, role)
    ]


def test_the_controller_is_asked_once_a_minute(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "ipmitool", f"echo \"$@\" >> {tmp_path}/calls; printf '{SDR}'")
    source = guarded(BmcCollector, write(tmp_path, {"dev/ipmi0": ""}))
    for _ in range(2):
        readings = [(one.label, one.role, one.temp_mc) for one in source.collect()]
        assert readings == [
            ("Inlet Temp", "inlet", 23_000),
            ("Temp", "other", 55_500),
            ("Temp", "other", 57_000),
        ]
    assert (tmp_path / "calls").read_text() == "sdr type Temperature\n"


def test_a_failing_controller_says_why_until_it_is_asked_again(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "ipmitool", "echo no reply >&2; exit 1")
    source = guarded(BmcCollector, write(tmp_path, {"dev/ipmi0": ""}))
    assert source.collect() == source.collect() == []
    assert errors(source) == ["inlet air and board temperatures: ipmitool failed: no reply"]
