import pytest

from rackpulse.model.gpus.xid_lines import find_xid
from rackpulse.model.gpus.xids import explain

CHANGED = "GPU recovery action changed from"


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("NVRM: Xid (PCI:0000:1B:00): 31, pid=42, name=a b, Ch 1", ("xid", 31, "0000:1b:00", 42, "a b")),
        (
            "NVRM: Xid (PCI:0000:07:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
            ("xid", 79, "0000:07:00", None, None),
        ),
        (
            "NVRM: Xid (PCI:0000:02:00 GPU-I:03 GPU-CI:00): 94, pid=9, Contained",
            ("xid", 94, "0000:02:00", 9, None),
        ),
        ("[ 12.5] NVRM: Xid (0001:04:00): 14, Channel 2", ("xid", 14, "0001:04:00", None, None)),
        ("NVRM: GPU 0000:2a:00.0: GPU has fallen off the bus.", ("xid", 79, "0000:2a:00", None, None)),
        (
            "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 3",
            ("sxid", 20034, "0000:06:00", None, None),
        ),
        ("r8169 0000:03:00.0 eth0: RTL8168h, XID 541, IRQ 130", None),
        ("audit: Xid (PCI:0000:07:00): 79, said a user", None),
    ],
)
def test_the_drivers_spellings(line, found):
    event = find_xid(line, 0)
    assert (event and (event.kind, event.code, event.pci, event.pid, event.process)) == found


def explanation(rest):
    event = find_xid(f"NVRM: Xid (PCI:0000:01:00): {rest}", 0)
    return explain(event.kind, event.code, event.message)


@pytest.mark.parametrize(
    ("rest", "cause", "action", "severity"),
    [
        ("13, x", "application", "Restart the application", "info"),
        ("119, x", "firmware", "reset the GPU", "critical"),
        ("149, NETIR Fatal XC0", "link", "reset the GPU", "critical"),
        ("149, NETIR Nonfatal XC0", "link", "Nothing now", "warning"),
        ("9999, x", "unknown", "Look it up", "warning"),
        (f"154, {CHANGED} 0x0 (None) to 0x2 (Node Reboot Required)", "consequence", "reboot", "critical"),
        (
            f"154, {CHANGED} 0x0 (None) to 0x1 (GPU Reset Required)",
            "consequence",
            "reset the GPU",
            "critical",
        ),
        (f"154, {CHANGED} 0x1 (GPU Reset Required) to 0x0 (None)", "consequence", "Nothing", "info"),
    ],
)
def test_whose_fault_it_is_and_what_to_do(rest, cause, action, severity):
    found = explanation(rest)
    assert (found.cause, found.severity) == (cause, severity) and action in found.action


def test_the_immediate_actions_of_nvidias_catalogue():
    restart_app = [8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85]
    restart_app += [86, 88, 89, *range(96, 106), *range(126, 136), 139]
    ignore = [14, 37, 38, 43, 44, 66, 67, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161]
    reset_gpu = [46, 62, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158]
    for codes, action, severity in [
        (restart_app, "Restart the application", "info"),
        (ignore, "Nothing", "info"),
        (reset_gpu, "reset the GPU", "critical"),
        ([79, 151], "reboot", "critical"),
    ]:
        for code in codes:
            found = explanation(f"{code}, x")
            assert found.severity == severity and action in found.action, code


@pytest.mark.parametrize("code", [167, 169, 173, 175])
def test_what_the_driver_calls_fatal_a_halt_or_a_memory_subsystem_error_is_critical(code):
    assert explanation(f"{code}, x").severity == "critical"
