"""Made-up results of fabric tests, in the forms of their tools."""

import json

from tests.importers.logs import read

REPORT = """Examined nodes: login,n[01-04]
=====
Bandwidth
Minimum bandwidth: 20000 MB/sec n01, n03  (17.0% below the avg)
Maximum bandwidth: 25000 MB/sec n02, n04
Average bandwidth: 24000 MB/sec
Nodes exhibited poor perforamce with all other nodes:
minimal bandwidth of 21000 MB/s
n01
"""


def only_check(folder, content, **options):
    [check] = read(folder, content, **options).checks
    return check


def matrix(links, nodes="abc", **members):
    indexes = {name: index for index, name in enumerate(nodes)}
    return json.dumps({"Testname": "bandwidth", "Units": "MB/s", "Nodes": indexes, "Links": links} | members)


def perftest_run(average="388.10", title="RDMA_Write BW Test"):
    return f"""                    {title}
 Dual-port       : OFF\t\tDevice         : mlx5_0
 #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 65536      5000           0.00               {average}            0.740242
"""


def nccl_run(hosts=("n1", "n2"), wrong=0, out_of_bounds=0):
    """An all-reduce of two GPUs a host, at 10 GB/s for 10^6 bytes and 20 GB/s for 10^7."""
    ranks = [(host, gpu) for host in hosts for gpu in (0, 1)]
    factor = 2 * (len(ranks) - 1) / len(ranks)
    halves = {10**6: f"100.00 10.00 {10 * factor:.2f}", 10**7: f"500.00 20.00 {20 * factor:.2f}"}
    lines = [
        "# Collective test starting: all_reduce_perf",
        "# nThread 1 nGpus 1 minBytes 1000000 maxBytes 10000000 step: 10(factor) validation: 1",
        *(
            f"#  Rank {rank:2} Group  0 Pid 77 on {host} device  {gpu} [0000:1{gpu}:00] NVIDIA H100"
            for rank, (host, gpu) in enumerate(ranks)
        ),
        "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong",
        *(f"  {size} {size // 4} float sum -1 {half} 0 {half} {wrong}" for size, half in halves.items()),
        f"# Out of bounds values : {out_of_bounds} {'FAILED' if out_of_bounds else 'OK'}",
    ]
    return "\n".join([*lines, ""])


def labelled(label, text):
    return [f"{label}{line}" for line in text.splitlines(keepends=True)]
