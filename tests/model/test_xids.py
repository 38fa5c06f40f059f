import pytest

from rackpulse.model.xid_lines import find_xid
from rackpulse.model.xids import explain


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


@pytest.mark.parametrize(
    ("rest", "cause", "action"),
    [
        ("13, x", "application", "Restart the application."),
        ("119, x", "firmware", "Reset the GPU."),
        ("149, NETIR Fatal XC0", "link", "Reset the GPU."),
        ("149, NETIR Nonfatal XC0", "link", "Nothing now; watch the link."),
        ("9999, x", "unknown", "Look it up in NVIDIA's Xid catalogue."),
    ],
)
def test_whose_fault_it_is_and_what_to_do(rest, cause, action):
    assert explain(find_xid(f"NVRM: Xid (PCI:0000:01:00): {rest}", 0))[1:] == (cause, action)
