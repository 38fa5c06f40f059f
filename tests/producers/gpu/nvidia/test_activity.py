def activity(reading):
    return reading.sm_active_bp, reading.sm_occupancy_bp, reading.tensor_active_bp, reading.dram_active_bp


def test_activity_is_known_from_the_second_sample_on(nvml, start):
    nvml.set(0, gpm=1, gpm2=97.5, gpm3=31.25, gpm5=62.01, gpm10=0, gpm20=1000, gpm21=2000)
    nvml.set(1, gpm=0, gpm2=50)
    node = start()
    gpu, unsupported = node.until(lambda sample: sample.gpu and sample.gpu[0].sm_active_bp).gpu
    assert activity(gpu) == (9750, 3125, 6201, 0)
    assert (gpu.pcie_tx_mbps, gpu.pcie_rx_mbps) == (8389, 16777)  # A MiB is 8.388608 Mb.
    assert activity(unsupported) == (None,) * 4
    nvml.set(0, gpm2=12, gpm3="nan", gpm5="error 3")
    gpu = node.until(lambda sample: sample.gpu[0].sm_active_bp == 1200).gpu[0]
    assert activity(gpu) == (1200, None, None, 0)
    assert (node.health.state, nvml.gpm_buffers_in_use()) == ("ok", 2)


def test_no_figure_spans_a_sample_that_failed(nvml, start):
    nvml.set(0, gpm=1, gpm2=50)
    node = start()
    node.until(lambda sample: sample.gpu and sample.gpu[0].sm_active_bp)
    nvml.set(0, gpm="error 10")
    assert node.until_health("failed").gpu[0].sm_active_bp is None
    nvml.set(0, gpm=1)
    assert node.until_health("ok").gpu[0].sm_active_bp is None
    assert node.until(lambda sample: sample.gpu[0].sm_active_bp).gpu[0].sm_active_bp == 5000
