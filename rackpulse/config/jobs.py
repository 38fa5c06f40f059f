"""The thresholds at which a job gets a finding."""

from rackpulse.config.section import Amount, Percent, TomlTable
from rackpulse.model.gpus.activity import IDLE_GPU_PCT


class JobThresholds(TomlTable, frozen=True):
    least_runtime_s: Amount = 300
    least_measured_pct: Percent = 80
    idle_gpu_pct: Percent = IDLE_GPU_PCT
    low_gpu_pct: Percent = 15
    idle_node_cores: Amount = 0.05
    serial_least_cores: Amount = 0.85
    serial_most_cores: Amount = 1.1
    low_cpu_pct: Percent = 65
    low_memory_pct: Percent = 70
    least_unused_memory_gib: Amount = 1
    memory_margin_pct: Amount = 20
    low_time_pct: Percent = 10
    time_margin_pct: Amount = 100
    imbalance_pct: Percent = 25
    least_imbalance_points: Percent = 15
    metadata_ops_per_s: Amount = 5000
