"""Sets the stand-in to what nvidia-smi printed on a real machine: `-q`, `-q -x` and `--query-gpu`."""

import re
import uuid
from xml.etree import ElementTree

from tests.support.nvml import MIB

_UNITS = {"MiB": MIB, "W": 1000}
_WORDS = {"Yes": 1, "No": 0, "Enabled": 1, "Disabled": 0, "None": 0}
_CAPABILITIES = {"Turing": "7.5", "Ampere": "8.0", "Ada Lovelace": "8.9", "Hopper": "9.0"}
# Each answer's names in the CSV, which comes first, and then its paths in the XML and the text.
_TEXTS = {
    "uuid": "uuid gpu_uuid",
    "name": "product_name",
    "serial": "serial serial_number",
    "vbios": "vbios_version",
    "firmware": "gsp_firmware_version",
    "pci": "pci/pci_bus_id pci/bus_id",
}
_NUMBERS = {
    "busy": "utilization_gpu utilization/gpu_util utilization/gpu",
    "mem_busy": "utilization_memory utilization/memory_util utilization/memory",
    "used": "memory_used fb_memory_usage/used shared_fb_memory_usage/used",
    "reserved": "memory_reserved fb_memory_usage/reserved",
    "total": "memory_total fb_memory_usage/total shared_fb_memory_usage/total",
    "temp": "temperature_gpu temperature/gpu_temp temperature/gpu_current_temp",
    "mem_temp": "temperature_memory temperature/memory_temp temperature/memory_current_temp",
    "margin": "temperature_gpu_tlimit temperature/gpu_temp_tlimit temperature/gpu_t_limit_temp",
    "slowdown_temp": "temperature/gpu_temp_slow_threshold temperature/gpu_slowdown_temp",
    "power": "power_draw power_readings/power_draw gpu_power_readings/power_draw */average_power_draw",
    "field186": "power_draw_instant gpu_power_readings/instant_power_draw",
    "limit": "power_readings/enforced_power_limit gpu_power_readings/current_power_limit",
    "sm_clock": "clocks_current_sm clocks/sm_clock clocks/sm",
    "mem_clock": "clocks_current_memory clocks/mem_clock clocks/memory",
    "sm_clock_top": "max_clocks/sm_clock max_clocks/sm",
    "replays": "pci/replay_counter pci/replays_since_reset",
    "pcie_gen": "pcie_link_gen_current .//current_link_gen .//pcie_generation/current",
    "pcie_gen_top": ".//max_link_gen .//pcie_generation/max",
    "pcie_width": ".//current_link_width .//link_width/current",
    "pcie_width_top": ".//max_link_width .//link_width/max",
    "field29": "retired_pages/multiple_single_bit_retirement/retired_count",
    "field30": "retired_pages/double_bit_retirement/retired_count",
    "field31": "retired_pages/pending_retirement",
    "field230": "gpu_recovery_action",
    "mig": "mig_mode/current_mig mig_mode/current",
    "instance": "gpu_instance_id",
    "sms": "device_attributes/shared/multiprocessor_count",
}
_REMAPPED = [
    "remapped_rows/remapped_row_corr remapped_rows/correctable_error",
    "remapped_rows/remapped_row_unc remapped_rows/uncorrectable_error",
    "remapped_rows/remapped_row_pending remapped_rows/pending",
    "remapped_rows/remapped_row_failure remapped_rows/remapping_failure_occurred",
]
_REASONS = {
    "idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}


def load_xml(nvml, path):
    _load(nvml, ElementTree.parse(path).getroot())


def load_text(nvml, path):
    _load(nvml, _parse_text(path.read_text()))


def load_capture(nvml, path, phase):
    """One GPU's file of many commands, in its phase `idle` or `load`."""
    text = path.read_text()

    def output(title):
        return re.search(rf"^# {re.escape(title)}.*\n.*\n#+\n((?:(?!####).*\n)*)", text, re.M)[1].strip()

    log = _parse_text(output(f"{phase} :: query (-q)"))
    names, values = (line.split(", ") for line in output(f"{phase} :: query-gpu").splitlines())
    for name, value in zip(names, values, strict=True):
        ElementTree.SubElement(log.find("gpu"), _tag(name.partition(" [")[0])).text = value
    _load(nvml, log)
    nvml.set(0, reasons=_text(log, "gpu/clocks_event_reasons_active"))
    devices = re.findall(r"(MIG \S+) +Device +(\d+): \(UUID: (.*)\)", output("capabilities :: list"))
    for name, index, mig_uuid in devices:
        nvml.set(0, **{f"mig{index}_name": f"NVIDIA H200 {name}", f"mig{index}_uuid": mig_uuid})
    set_link_status(nvml, 0, output("capabilities :: nvlink -s"))


def set_link_status(nvml, gpu, status):
    """From the GPU's part of `nvidia-smi nvlink --status`."""
    if links := re.findall(r"Link (\d+): [\d.]+ GB/s", status):
        nvml.set(gpu, field90=round(1000 * float(re.search(r"([\d.]+) GB/s", status)[1])))
        nvml.set(gpu, field91=len(links), **{f"link{link}": "switch" for link in links})


def _tag(name):
    return re.sub(r"[^a-z0-9]+", "_", name.strip().lower())


def _parse_text(text):
    """The indented text, as a tree like the XML's."""
    open_elements = [(-1, ElementTree.Element("log"))]
    for line in filter(str.strip, text.splitlines()):
        name, _, value = ("GPU" if line.startswith("GPU 0000") else line).partition(" : ")
        depth = len(line) - len(line.lstrip())
        while open_elements[-1][0] >= depth:
            open_elements.pop()
        element = ElementTree.SubElement(open_elements[-1][1], _tag(name))
        element.text = value.strip()
        open_elements.append((depth, element))
    return open_elements[0][1]


def _text(element, paths):
    found = next((text for path in paths.split() if (text := element.findtext(path)) is not None), "N/A")
    return None if "N/A" in found else found


def _number(element, paths):
    """In NVML's unit."""
    if (text := _text(element, paths)) is None or text in _WORDS:
        return _WORDS.get(text)
    digits, unit = re.fullmatch(r"(-?[\d.]+) ?(.*)", text).groups()
    return round(float(digits) * _UNITS.get(unit, 1))


def _known(answers, prefix=""):
    return {prefix + name: answer for name, answer in answers.items() if answer is not None}


def _numbers(element):
    return {name: _number(element, paths) for name, paths in _NUMBERS.items()}


def _load(nvml, log):
    driver = _text(log, "driver_version")
    release = int(driver.partition(".")[0])
    major, minor = map(int, re.match(r"(\d+)\.(\d+)", _text(log, "cuda_version")).groups())
    nvml.clear()
    nvml.use_driver("OLD" if release < 510 else "NEW")
    nvml.set(init=0, count=len(log.findall("gpu")), driver=driver, cuda=1000 * major + 10 * minor)
    for index, gpu in enumerate(log.findall("gpu")):
        texts = {name: _text(gpu, paths) for name, paths in _TEXTS.items()}
        nvml.set(index, handle=0, events=0, **_known(texts | _numbers(gpu) | _health(gpu) | _processes(gpu)))
        # Driver 418 does not name the architecture of its Turing GPU.
        nvml.set(index, capability=_CAPABILITIES[_text(gpu, "product_architecture") or "Turing"])
        if release < 570:  # Its library lacks these calls.
            nvml.set(index, margin="error 13", fabric_health="error 13")
        for device in gpu.iter("mig_device"):
            names = {"name": texts["name"], "uuid": f"MIG-{device.findtext('index')}"}
            nvml.set(index, **_known(names | _numbers(device), f"mig{device.findtext('index')}_"))


def _health(gpu):
    active = [element.tag for element in gpu.iter() if element.text == "Active"]
    answers = {"reasons": sum(bit for end, bit in _REASONS.items() if any(t.endswith(end) for t in active))}
    if None not in (rows := [_number(gpu, paths) for paths in _REMAPPED]):
        answers["remapped"] = " ".join(map(str, rows))
    for kind in ("", "un"):
        for span, suffix in (("volatile", ""), ("aggregate", "_lifetime")):
            counts = gpu.findall(f"ecc_errors/{span}/*")
            counts = [one.text for one in counts if f"ram_{kind}correctable" in one.tag and one.text != "N/A"]
            answers[f"ecc_{kind}corrected{suffix}"] = sum(map(int, counts)) if counts else None
    if _text(gpu, "fabric/state") == "Completed" and _text(gpu, "fabric/status") == "Success":
        cluster = uuid.UUID(_text(gpu, "fabric/clusteruuid") or "0" * 32).bytes
        answers["fabric"] = " ".join(map(str, [3, 0, _text(gpu, "fabric/cliqueid") or 0, *cluster]))
        answers["fabric_health"] = 0
    return answers


def _processes(gpu):
    lists, instance = {"compute": "", "graphics": ""}, None
    for element in gpu.find("processes"):
        if element.tag == "gpu_instance_id":  # In the text, it comes before its process.
            instance = _number(element, ".")
        elif kinds := element.findtext("type"):
            pid, size = _number(element, "pid ."), _number(element, "used_memory used_gpu_memory")
            for name in lists:
                if name[0].upper() in kinds:
                    lists[name] += f"{pid} {size} {-1 if instance is None else instance} "
    return lists
