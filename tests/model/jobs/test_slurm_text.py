import pytest

from rackpulse.model.jobs.slurm_text import (
    Tres,
    duration_us,
    epoch_us,
    exit_code,
    job_and_step,
    node_list,
    size_bytes,
    state,
    tres,
)

GIB = 2**30


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (size_bytes, "62.50G", 62 * GIB + GIB // 2),
        (size_bytes, "13392806", 13_392_806),
        (size_bytes, "", None),
        (duration_us, "650-22:35:55", (650 * 86_400 + 22 * 3600 + 35 * 60 + 55) * 10**6),
        (duration_us, "4:59", 299 * 10**6),
        (duration_us, "22:53.824", 1_373_824_000),
        (duration_us, "UNLIMITED", None),
        (duration_us, "Partition_Limit", None),
        (epoch_us, "N/A", None),
        (state, "CANCELLED by 2101477", "CANCELLED"),
        (job_and_step, "123_4.batch", ("123_4", "batch")),
        (job_and_step, "123_[7-8%1]", ("123_[7-8%1]", None)),
        (job_and_step, "123+1.0", ("123+1", "0")),
        (exit_code, "768", "3:0"),
        (exit_code, "9", "0:9"),
        (exit_code, "0:125", "0:125"),
        (exit_code, "-2", None),
        (node_list, "None assigned", None),
        (node_list, "n1," * 20_000, None),
        (tres, "cpu=32,gres/gpu:a100=1,gres/gpu=1,mem=62.50G", Tres(None, 32, 125 * GIB // 2, 1, True)),
        (tres, "cpu=2,gres/gpu:a100=1,gres/gpu:1g.10gb=2,node=1", Tres(1, 2, None, 3, False)),
        (tres, "cpu=2,mem=0,gres/gpumem=4G,gres/gpuutil=50,gres/shard=2", Tres(cores=2)),
    ],
    ids=lambda one: str(getattr(one, "__name__", one))[:20],
)
def test_values(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (size_bytes, "9999999999P"),
        (duration_us, "1-00:00:+"),
        (state, "CANCELLED+"),
        (job_and_step, "123.bat ch"),
        (tres, "cpu=6+"),
        (tres, "cpu"),
        (epoch_us, "2025-04-10T13:44:41"),
    ],
)
def test_what_is_cut_or_out_of_range_is_not_believed(parse, text):
    with pytest.raises(ValueError, match="is not a"):
        parse(text)
