"""Small made-up reports in the form of `nvidia-smi -q`."""

from textwrap import dedent, indent

NOON_US = 1_773_489_600_000_000
"""The time of a report at second 0, in UTC."""


def gpu(number, body):
    body = indent(dedent(body).strip("\n"), "    ")
    return (
        f"GPU 00000000:{number + 1}A:00.0\n"
        "    Product Name                          : NVIDIA H100\n"
        f"    GPU UUID                              : GPU-{number}\n"
        f"{body}\n"
        "    Processes                             : None\n\n"
    )


def report(*gpus, second=0, attached=None):
    return (
        "\n==============NVSMI LOG==============\n\n"
        f"Timestamp                                 : Sat Mar 14 12:{second // 60:02}:{second % 60:02} 2026\n"
        "Driver Version                            : 535.161.08\n\n"
        f"Attached GPUs                             : {attached or len(gpus)}\n{''.join(gpus)}"
    )
