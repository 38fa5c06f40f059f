"""What each fault of AMD's driver means. The driver gives no codes, so each is a kind of event."""

from rackpulse.model.gpus.remedies import CHECK_COOLING, NOTHING, REBOOT, RESET, RESTART_APPLICATION, WATCH
from rackpulse.model.readings.base import Severity

PAGE_FAULT = "amdgpu_page_fault"
AMDGPU_FAULTS: dict[str, tuple[str, str, str, Severity]] = {
    PAGE_FAULT: ("A kernel touched memory that it does not own", "application", RESTART_APPLICATION, "info"),
    "amdgpu_hang": ("A queue of work stopped answering", "gpu", WATCH, "warning"),
    "amdgpu_corrected_error": ("The hardware corrected an error", "memory", WATCH, "info"),
    "amdgpu_deferred_error": ("Data that is not yet used is damaged", "memory", WATCH, "warning"),
    "amdgpu_memory_error": ("An uncorrectable memory error", "memory", REBOOT, "critical"),
    "amdgpu_corrected_link_error": ("A corrected error on XGMI or PCIe", "link", WATCH, "info"),
    "amdgpu_link_error": ("An uncorrectable error on XGMI or PCIe", "link", REBOOT, "critical"),
    "amdgpu_hardware_error": ("An uncorrectable error in the chip", "gpu", REBOOT, "critical"),
    "amdgpu_reset": ("The driver resets the GPU, which ends its work", "gpu", WATCH, "warning"),
    "amdgpu_reset_done": ("The GPU works again after a reset", "consequence", NOTHING, "info"),
    "amdgpu_reset_failed": ("The GPU could not be reset", "gpu", REBOOT, "critical"),
    "amdgpu_lost": ("The GPU has fallen off the bus", "gpu", REBOOT, "critical"),
    "amdgpu_init_failed": ("The GPU failed to start", "gpu", REBOOT, "critical"),
    "amdgpu_firmware_stuck": ("The GPU's firmware did not answer", "firmware", RESET, "critical"),
    "amdgpu_throttled": ("Heat slows the GPU down", "cooling", CHECK_COOLING, "warning"),
    "amdgpu_overheated": ("The GPU is so hot that the node powers off", "cooling", CHECK_COOLING, "critical"),
}
"""The meaning, cause, action and severity of each kind."""
