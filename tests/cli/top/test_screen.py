import io
import re

import pytest
from rich.console import Console

from rackpulse.analysis.recent import LiveRows
from rackpulse.cli.top.screen import Screen
from tests.support.samples import at, sample

GPU = {"util_pct": 100, "mem_used_bytes": 30 * 2**30, "mem_total_bytes": 80 * 2**30, "temp_c": 61}
GPU |= {"power_mw": 631_950, "power_limit_mw": 700_000, "held_back_bits": 0, "state": "ok"}
NETDEVS = ["eth0", "eth1", *(f"rdma{number}" for number in range(16))]


def big_node(second, **envelope):
    gpus = [GPU | {"uuid": f"GPU-{n}", "device": str(n)} for n in range(8)]
    gpus[3]["held_back_bits"] = 0x88
    ports = [
        {
            "device": f"mlx5_{17 - n}",
            "netdev": netdev,
            "state": "ACTIVE",
            "symbol_errors": 9 + second * (n == 4),
        }
        | {"tx_bytes": second * 17_982_040_000, "rx_bytes": second * 10**9}
        for n, netdev in sorted(enumerate(NETDEVS), key=lambda pair: pair[1])
    ]
    return sample(second, cpu={"cores": 96}, gpu=gpus, nic=ports, **envelope)


def draw(samples, width=80, height=50, now_s=3, is_ascii=False):
    rows = LiveRows()
    for one in samples:
        rows.add(one)
    output = io.StringIO()
    Console(file=output, width=width, height=height).print(
        Screen(rows.recent(), at(now_s), must_fit=True, is_ascii=is_ascii)
    )
    return output.getvalue()


def line_of(frame, start):
    return next(" ".join(line.split()) for line in frame.splitlines() if line.startswith(start))


def test_a_row_for_each_gpu_and_port_in_natural_order_with_true_bit_rates():
    frame = draw(map(big_node, range(4)))
    assert re.findall(r"^mlx5_\S+ +(\S+)", frame, re.MULTILINE) == NETDEVS
    assert line_of(frame, "0 ") == "0 ▇▇▇▇ 100% 30.0/80.0 61 C 632/700"
    assert line_of(frame, "3!").endswith("2 reasons")
    assert line_of(frame, "! GPU") == "! GPU 3: held back by hardware slowdown, power brake"
    # 17,982 million bytes a second are 144 Gb/s.
    assert line_of(frame, "mlx5_13!") == "mlx5_13! rdma2 ▇▇▇ 144 Gb/s ▁▁▁ 8.00 Gb/s"
    assert line_of(frame, "! mlx") == "! mlx5_13: symbol_errors +3 in the last 3 s"


@pytest.mark.parametrize(("width", "height"), [(80, 24), (80, 30), (200, 24), (64, 50)])
def test_eight_gpus_and_eighteen_ports_fit_one_screen_with_no_number_cut(width, height):
    frame = draw(map(big_node, range(4)), width, height)
    assert len(frame.splitlines()) <= height and max(map(len, frame.splitlines())) <= width
    assert sorted(re.findall(r"eth\d|rdma\d+", frame)) == sorted(NETDEVS)
    assert (len(re.findall("144 ?G", frame)), frame.count("632/700")) == (18, 8)


@pytest.mark.parametrize("width", [60, 80])
def test_a_full_screen_keeps_the_most_serious_notes_and_says_what_is_cut(width):
    samples = [big_node(second) for second in range(4)]
    for second, one in enumerate(samples):
        for number, port in enumerate(one.nic):
            port.link_downed = number * second
        for gpu in one.gpu:
            gpu.held_back_bits, gpu.nvlinks_up = 0x6C, 18
        one.gpu[7].ecc_uncorrected, one.gpu[7].nvlinks_up = 4, 4
    whole, frame = draw(samples, width, height=99), draw(samples, width, height=24)
    assert len(frame.splitlines()) == 24 < len(whole.splitlines())
    assert re.fullmatch(r"\+\d+ lines: enlarge the terminal, or use --once", frame.splitlines()[-1])
    assert frame.count("632/700") == 8 and "! GPU 7: 4 uncorrected ECC errors; 4 NVLinks up" in frame


def test_a_terminal_without_unicode_gets_ascii():
    assert "#### 100%" in draw(map(big_node, range(4)), is_ascii=True)


def test_nothing_old_or_unknown_passes_for_a_present_figure():
    last = big_node(4, origin="simulated")
    del last.gpu[0]
    last.gpu[0] = type(last.gpu[0])(0, "GPU-1", "1", state="lost")
    del last.nic[-1]
    last.nic[0].state, last.nic[1].saturated = "DOWN", "tx_bytes"
    frame = draw([*map(big_node, range(4)), last], width=120, now_s=7300)
    assert "SIMULATED  STALE: 2 h ago" in frame
    assert line_of(frame, "0 ") == "0 ▇▇▇▇ - -/- - -/- no data"
    assert line_of(frame, "1!") == "1! ▇▇▇▇ - -/- - -/- LOST"
    assert line_of(frame, "mlx5_17").count("DOWN") == 2
    assert line_of(frame, "mlx5_16") == "mlx5_16! eth1 ▇▇▇ - ▁▁▁▁ 8.00 Gb/s"
    assert line_of(frame, "mlx5_6!").count("GONE") == 2 and "! mlx5_6: no readings since 12:00:03" in frame
    assert "! GPU 1: off the bus" in frame and "! mlx5_16: tx_bytes is stuck at its limit" in frame


def test_names_stay_text():
    frame = draw([sample(0, "[bold]n1", nic={"device": "\x1b[2J[red]", "state": "\x07"})])
    assert (
        frame.startswith("[bold]n1")
        and "\\x1b[2J[red]" in frame
        and "\x1b" not in frame
        and "\x07" not in frame
    )
