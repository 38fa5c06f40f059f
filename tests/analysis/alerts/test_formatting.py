from rackpulse.analysis.alerts.formatting import evidence_lines


def test_keys_become_words_and_values_get_their_units():
    evidence = {
        "mem_temp_c": 91,
        "sm_clocks_mhz": [345, 1980],
        "held_back_bits": 0x20 | 0x4,
        "free_bytes": 3 * 2**30,
        "pcie_width": 8,
        "increases": {"port_xmit_discards": 12},
        "kills_by_job": {"17_4": 1},
        "nodes": ["n1", "n2"],
        "last_found_at": "2026-03-01T12:00:00+00:00",
        "from_nvml": ["an id"],
    }
    *lines, (title, when) = evidence_lines(evidence)
    assert lines == [
        ("Memory temperature", "91 °C"),
        ("SM clocks", "345 MHz, 1980 MHz"),
        ("Held back by", "power cap, software thermal"),
        ("Free", "3.00 GiB"),
        ("PCIe lanes", "8"),
        ("Increases: Port send discards", "12"),
        ("Kills by job: 17_4", "1"),
        ("Nodes", "n[1-2]"),
    ]
    assert title == "Last found" and when.startswith("2026-03-01 12:00")
