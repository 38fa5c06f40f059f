import pytest

from tests.support.node_rules import alerts, episode, story, told

COUNTS = {"symbol_errors": 900, "link_downed": 4, "port_rcv_errors": 30, "port_xmit_discards": 0}
UP = {"state": "ACTIVE", "phys_state": "LinkUp", "rate_mbps": 400_000} | COUNTS
DOWN = {"state": "DOWN", "phys_state": "Polling", "rate_mbps": 10_000}
ETHERNET = {"kind": "netdev", "device": "eth0", "port": None, "medium": "ethernet", "state": "up"}
REBOOTED = {"boot_id": "second"}


def ports(*others, **odd):
    """mlx5_1 has the odd fields."""
    return {"nic": [UP, UP | {"device": "mlx5_1"} | odd, ETHERNET, *others]}


def interface(**fields):
    return {"nic": [UP, ETHERNET | fields]}


def growing(name, per_s, **more):
    return lambda second: ports(**{name: int(per_s * second)}, **more)


WITHOUT = interface()


@pytest.mark.parametrize(
    ("fault", "rule", "severity", "hold_s", "words"),
    [
        (ports(**DOWN), "port_down", "critical", 60, "down (DOWN, Polling), and it was up before"),
        (ports(state="INIT"), "port_down", "critical", 60, "check the subnet manager"),
        (WITHOUT, "port_down", "critical", 60, "no such port"),
        (ports(rate_mbps=200_000), "port_degraded", "warning", 30, "200 Gb/s, and it had 400 Gb/s"),
        (ports(saturated="port_rcv_errors"), "port_counter_saturated", "warning", 0, "port_rcv_errors"),
    ],
)
def test_a_fault_names_its_port_after_the_hold_and_its_repair_raises_nothing(
    fault, rule, severity, hold_s, words
):
    raised = alerts(story({0: ports(), 10: fault, 105: ports()}, until=250))
    assert episode(raised) == (rule, "mlx5_1", severity, 10, 10 + hold_s, 100 + 120)
    assert words in raised[0].summary + raised[0].action


LOOK_ALIKES = {
    "unused": {0: ports(**DOWN)},
    "unused, with noise on the wire": {0: growing("symbol_errors", 5, **DOWN)},
    "cabled late": {0: ports(**DOWN), 100: ports(link_downed=5)},
    "always slower": {0: ports(rate_mbps=100_000)},
    "counter reset": {0: ports(), 10: ports(**dict.fromkeys(COUNTS, 0))},
    "reboot": {
        0: ports(), 10: ports(**DOWN), 20: None, 100: ports(**DOWN) | REBOOTED,
        300: ports(link_downed=5) | REBOOTED,
    },
    "reboot with a first state unread": {
        0: ports(), 10: ports(state=None) | REBOOTED, 15: ports(**DOWN) | REBOOTED, 200: ports() | REBOOTED,
    },
    "adapters come one by one": {
        0: ports(), 10: {"nic": ETHERNET} | REBOOTED, 150: WITHOUT | REBOOTED, 170: ports() | REBOOTED,
    },
    "one is late, and one trains": {0: ports(), 10: {"nic": UP | DOWN} | REBOOTED, 200: ports() | REBOOTED},
    "renamed": {0: ports(), 10: WITHOUT, 20: ports(device="ibp0s12")},
    "the source stalls": {0: ports(), 10: {"nic": ETHERNET, "sources": {"rdma": "stalled"}}},
    "unread": {0: ports(), 10: ports(**dict.fromkeys(UP)), 300: ports()},
    "no word on the link": {0: interface(), 10: interface(state="unknown"), 300: interface()},
    "a container ends": {0: interface(medium="virtual"), 10: interface(medium="virtual", state="down")},
    "errors in a tunnel": {0: lambda second: interface(medium="virtual", tx_errors=100 * second)},
    "congestion": {0: lambda second: ports(port_xmit_wait=10**6 * second, port_xmit_discards=100 * second)},
    "damage from upstream": {0: growing("port_rcv_remote_physical_errors", 100)},
    "saturated waits": {0: ports(), 10: ports(saturated="port_xmit_wait,port_xmit_discards")},
}  # fmt: skip


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_raises_nothing(name):
    assert alerts(story(LOOK_ALIKES[name], until=400)) == []


def test_an_ethernet_port_warns_unless_it_only_carries_an_rdma_port():
    assert told(alerts(story({0: interface(), 10: interface(state="down")}, 100))) == [
        (70, "port_down", "eth0", "warning")
    ]
    roce = UP | {"netdev": "eth0", "port": 2}
    [alert] = alerts(story({0: {"nic": [roce, ETHERNET]}, 10: {"nic": [roce | DOWN, ETHERNET | DOWN]}}, 100))
    assert alert.summary.startswith("n1 mlx5_0:2: down")


def test_expected_ports_need_not_have_been_seen():
    toml = """expected = [
        {ports = ["mlx5_[0-2]", "mlx5_9", "lo"], rate_gbps = 400}, {nodes = "n2", ports = ["mlx5_3"]}
    ]"""
    slow, unused = UP | {"device": "mlx5_2", "rate_mbps": 200_000}, DOWN | {"device": "mlx5_3"}
    loopback = ETHERNET | {"device": "lo", "medium": "loopback", "state": "unknown"}
    assert told(alerts(story({0: ports(slow, unused, loopback, **DOWN)}, until=300), toml)) == [
        (30, "port_degraded", "mlx5_2", "warning"),
        (65, "port_down", "mlx5_9", "critical"),  # A minute after the second reading shows it settled.
        (240, "port_down", "mlx5_1", "critical"),
    ]


@pytest.mark.parametrize(
    ("after", "device"),
    [
        (lambda falls: ports(link_downed=4 + falls), "mlx5_1"),
        (lambda falls: interface(carrier_changes=2 * falls), "eth0"),
    ],
)
def test_the_third_fall_between_samples_in_twelve_hours_is_critical(after, device):
    phases = {hour * 3600: after(falls) for falls, hour in enumerate([0, 1, 6, 12, 26])}
    firing = [one for one in told(alerts(story(phases, until=27 * 3600, step=1800))) if one[3] != "resolved"]
    assert firing == [
        (hour * 3600, "port_flapping", device, severity)
        for hour, severity in [(1, "warning"), (6, "warning"), (12, "critical"), (26, "warning")]
    ]


def test_a_fall_that_both_state_and_counter_show_counts_once():
    raised = alerts(story({0: ports(), 10: ports(**DOWN, link_downed=5), 30: ports(link_downed=5)}, 700))
    assert episode(raised) == ("port_flapping", "mlx5_1", "warning", 30, 30, 630)
    assert raised[0].evidence["falls"] == 1


@pytest.mark.parametrize(
    ("name", "most", "below", "above"),
    [
        ("symbol_errors", 120, "info", "critical"),
        ("link_error_recovery", 5, "info", "warning"),
        ("port_rcv_errors", 10 * 60, "info", "warning"),
        ("port_xmit_discards", 100 * 60, None, "warning"),
        ("local_ack_timeout_err", 1 * 60, None, "warning"),
        ("local_link_integrity_errors", 0, None, "critical"),
        ("excessive_buffer_overrun_errors", 0, None, "critical"),
    ],
)
def test_errors_are_judged_by_the_published_limits(name, most, below, above):
    phases = {0: ports(**{name: 3}), 10: ports(**{name: 3 + most}), 20: ports(**{name: 4 + most})}
    raised = alerts(story(phases, until=700))
    steps = [(10, below), (20, above), (620, "resolved")]
    assert told(raised) == [(second, "port_errors", "mlx5_1", step) for second, step in steps if step]
    assert len({one.id for one in raised}) == 1
    assert raised[-1].evidence["increases"] == {name: most + 1}
    assert raised[-1].action.startswith("Drain") == (above == "critical")


@pytest.mark.parametrize("silent_s", [0, 3000, 7200])
def test_a_hundred_symbol_errors_an_hour_are_never_critical(silent_s):
    noisy = growing("symbol_errors", 100 / 3600)
    raised = alerts(story({0: noisy, 600: None} | {600 + silent_s: noisy}, until=4 * 3600, step=60))
    assert {one.severity for one in raised} == {"info"}


def test_an_unreadable_counter_does_not_resolve_its_alert():
    phases = {0: ports(), 10: ports(symbol_errors=903), 20: ports(symbol_errors=None)}
    assert [one.summary for one in alerts(story(phases, 900))] == ["n1 mlx5_1: symbol_errors grew by 3"]


def test_a_counter_that_leaps_to_its_limit_gives_a_lower_bound():
    errors, _ = alerts(story({0: ports(), 10: ports(symbol_errors=65535, saturated="symbol_errors")}, 20))
    assert errors.summary.endswith(f"symbol_errors grew by at least {65535 - 900:,}")


def test_a_counter_that_was_full_before_we_came_is_only_noted():
    raised = alerts(story({0: ports(link_downed=255, saturated="link_downed")}, 300))
    assert told(raised) == [(0, "port_counter_saturated", "mlx5_1", "info")]
