import pytest

from rackpulse.presentation.formatting import bit_rate, size


@pytest.mark.parametrize(
    ("mbps", "words"),
    [(0, "0 b/s"), (0.06, "60.0 kb/s"), (999.7, "1.00 Gb/s"), (143_856, "144 Gb/s"), (3.2e6, "3.20 Tb/s")],
)
def test_bit_rates_are_decimal(mbps, words):
    assert bit_rate(mbps) == words


@pytest.mark.parametrize(
    ("size_bytes", "words"), [(512, "512 B"), (81_559 * 2**20, "79.6 GiB"), (2**40, "1.00 TiB")]
)
def test_sizes_are_binary(size_bytes, words):
    assert size(size_bytes) == words
