"""`nvidia-smi -q -x`, and the GPUs and MIG instances that nvidia-smi's files name."""

import re

import pytest
from msgspec.structs import asdict

from rackpulse.importers.storing import store_all
from rackpulse.model import GpuInventory, Inventory
from tests.importers.logs import MIB, log_of, read, readings, real, refused, store_logs
from tests.importers.nvidia.reports import NOON_US
from tests.support.samples import ingest, query, sample


def document(*bodies, second=0):
    gpus = "".join(
        f'<gpu id="00000000:{n + 1}A:00.0">\n<product_name>H100</product_name>\n<uuid>GPU-{n}</uuid>\n'
        f"{body}\n</gpu>\n"
        for n, body in enumerate(bodies)
    )
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>\n'
        f"<timestamp>Sat Mar 14 12:00:{second:02} 2026</timestamp>\n"
        f"<attached_gpus>{len(bodies)}</attached_gpus>\n{gpus}</nvidia_smi_log>\n"
    )


def nested(path, **values):
    text = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
    for tag in reversed(path.split("/")):
        text = f"<{tag}>{text}</{tag}>"
    return text


FIRST = document(nested("pci", replay_counter=10), nested("pci", replay_counter=67))
SECOND = document(nested("pci", replay_counter=11), nested("pci", replay_counter=118), second=5)
CLEAN = FIRST + SECOND
SAVED = {
    "clean": CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "on one line": CLEAN.replace("\n", ""),
    "prompts": f"n1$ nvidia-smi -q -x\n{FIRST}n1$ nvidia-smi -q -x\n{SECOND}n1$ ",
    "a restart within a number": FIRST + SECOND[: SECOND.index("118") + 2] + SECOND,
    "cut off": CLEAN + document("", second=9)[:-20],
    "markup in a name": CLEAN.replace(
        "<pci>", nested("processes/process_info", process_name="a&<") + "<pci>"
    ),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_copy_reads_as_the_clean_file(tmp_path, content):
    assert [
        (one.monotonic_us - NOON_US, one.uuid, one.device, one.pcie_replays)
        for one in readings(read(tmp_path, content))
    ] == [(0, "GPU-0", "0", 10), (0, "GPU-1", "1", 67), (5e6, "GPU-0", "0", 11), (5e6, "GPU-1", "1", 118)]


FAULTS = [
    (
        nested(
            "ecc_errors/volatile",
            sram_uncorrectable_parity=1,
            sram_uncorrectable_secded=2,
            dram_uncorrectable=4,
        ),
        {"ecc_uncorrected": 7},
    ),
    (nested("ecc_errors/aggregate/single_bit", device_memory=3, total=5), {"ecc_corrected_lifetime": 5}),
    (
        nested("remapped_rows", remapped_row_corr=1, remapped_row_unc=4, remapped_row_pending="Yes"),
        {"rows_remapped_corrected": 1, "rows_remapped_uncorrected": 4, "remap_pending": 1},
    ),
    (nested("remapped_rows", remapped_row_failure="Yes"), {"remap_failed": 1}),
    (
        nested("retired_pages/multiple_single_bit_retirement", retired_count=2)
        + nested("retired_pages/double_bit_retirement", retired_count=3)
        + nested("retired_pages", pending_retirement="Yes"),
        {"pages_retired": 5, "retirement_pending": 1},
    ),
    (
        nested(
            "clocks_event_reasons",
            clocks_event_reason_hw_slowdown="Active",
            clocks_event_reason_hw_power_brake_slowdown="Active",
        ),
        {"held_back_bits": 0x88},
    ),
    (
        nested("clocks_throttle_reasons", clocks_throttle_reason_sw_power_cap="Active"),
        {"held_back_bits": 0x4},
    ),
    (nested("gpu_reset_status", reset_required="Yes"), {"recovery_action": "reset"}),
    ("<gpu_recovery_action>Reboot</gpu_recovery_action>", {"recovery_action": "reboot"}),
    (nested("temperature", gpu_temp="GPU is lost"), {"state": "lost"}),
]


@pytest.mark.parametrize(("body", "values"), FAULTS, ids=[next(iter(values)) for _, values in FAULTS])
def test_faults_that_no_capture_has(tmp_path, body, values):
    [one] = readings(read(tmp_path, document(body)))
    assert values.items() <= asdict(one).items()


REFUSED = {
    "line 3: no report is whole...</nvidia_smi_log>": FIRST[:-20],
    "line 9: this is not valid XML (mismatched tag)": FIRST.replace("</pci>", "", 1).replace(
        "\n</gpu", "</gpu"
    ),
    "line 14: replay_counter '6 7' is not a number": FIRST.replace("67", "6 7"),
    "line 6: the GPU's id 'x' is not a PCI address": re.sub('id="[^"]*', 'id="x', FIRST),
    "undefined entity": '<!DOCTYPE nvidia_smi_log [<!ENTITY a "10">]>' + FIRST.replace(">10<", ">&a;<"),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_a_refusal_names_the_cause(tmp_path, message, content):
    with refused(message):
        read(tmp_path, content)


CAPTURED = {
    "gtx-1660-ti": (
        "Graphics Device",
        {"mem_used_bytes": 0, "mem_total_bytes": 5912 * MIB, "mem_reserved_bytes": None, "temp_c": 40}
        | {"mem_temp_c": None, "power_mw": 8930, "power_limit_mw": 130_000, "processes": 0},
    ),
    "tesla-t4": (
        "Tesla T4",
        {
            "util_pct": 0,
            "mem_used_bytes": 1032 * MIB,
            "mem_reserved_bytes": 388 * MIB,
            "temp_margin_c": 93 - 40,
        }
        | {
            "power_mw": 26_780,
            "power_limit_mw": 70_000,
            "pcie_width": 8,
            "pcie_width_top": 16,
            "processes": 2,
        },
    ),
    "a100-sxm4-v12": (
        "NVIDIA A100-SXM4-80GB",
        {"util_pct": None, "mem_used_bytes": 50 * MIB, "mem_total_bytes": 81920 * MIB, "mem_temp_c": 44}
        | {"power_mw": 67_030, "power_limit_mw": 500_000, "mig_instances": 4, "sm_clock_mhz": 1275},
    ),
    "rtx-4000-sff-ada-v13": (
        "NVIDIA RTX 4000 SFF Ada Generation",
        {"power_mw": 8810, "power_instant_mw": 8440, "power_limit_mw": 70_000, "mem_used_bytes": 3534 * MIB}
        | {"pcie_gen": 1, "pcie_gen_top": 4, "temp_margin_c": 49, "power_capped_ns": 4_251_825_415_000},
    ),
}


@pytest.mark.parametrize("name", CAPTURED)
def test_the_captures_give_the_values_listed_with_them(tmp_path, name):
    model, values = CAPTURED[name]
    contents = read(tmp_path, real(f"xml/{name}.xml").read_bytes())
    [one], [gpu] = readings(contents), contents.gpu_logs[0].inventory
    assert (gpu.name, {name: getattr(one, name) for name in values}) == (model, values)
    assert not any("not understood" in note for note in contents.notes)


def test_the_captured_mig_instances(store, tmp_path):
    store_all(store, "n1", [read(tmp_path, real("xml/a100-sxm4-v12.xml").read_bytes())])
    assert query(store, "select gpu_instance, sms, mem_used_bytes, mem_total_bytes from mig order by 1") == [
        (instance, 14, 12 * MIB, 19968 * MIB) for instance in (3, 4, 5, 6)
    ]


def test_the_devices_of_one_instance_share_its_memory(tmp_path):
    def device(instance, sms, used):
        parts = nested("device_attributes/shared", multiprocessor_count=sms)
        parts += nested("fb_memory_usage", used=f"{used} MiB")
        return f"<mig_device><gpu_instance_id>{instance}</gpu_instance_id>{parts}</mig_device>"

    body = f"<mig_devices>{device(2, 16, 900)}{device(2, 32, 900)}{device(5, 16, 7)}</mig_devices>"
    body += nested("mig_mode", current_mig="Enabled")
    [instances] = read(tmp_path, document(body)).gpu_logs[0].instances.values()
    assert [(one.gpu_instance, one.sms, one.mem_used_bytes) for one in instances] == [
        (2, 48, 900 * MIB),
        (5, 16, 7 * MIB),
    ]


@pytest.mark.slow
def test_models_join_those_of_earlier_imports_but_leave_an_agents_inventory_alone(store):
    def log(index, model):
        return log_of("index, name, utilization.gpu [%]", [(0, index, model, "5 %")])

    ingest(store, sample(0, "live", inventory=Inventory(gpus=[GpuInventory("GPU-a", "0", "A100")])))
    store_logs(store, log(0, "T4"), node="live")
    store_logs(store, log(0, "T4"), log(1, "L4"))
    store_logs(store, log(1, "L40S"))
    assert query(store, "select node, device, name from gpu_inventory order by all") == [
        ("live", "0", "A100"),
        ("n1", "0", "T4"),
        ("n1", "1", "L40S"),
    ]


@pytest.mark.parametrize(("model", "lanes"), [("NVIDIA GH200 480GB", None), ("NVIDIA H100", 1)])
def test_the_link_of_a_gpu_on_nvlink_c2c_is_no_reading(tmp_path, model, lanes):
    as_xml = document(nested("pci/pci_gpu_link_info/link_widths", current_link_width="1x"))
    for content in as_xml.replace("H100", model), log_of("name, pcie.link.width.current", [(0, model, 1)]):
        assert [one.pcie_width for one in readings(read(tmp_path, content))] == [lanes]
