"""Which block devices count each byte once."""

import re

# Partitions, device-mapper and RAID volumes, and NVMe paths such as nvme3c3n1 repeat these disks' traffic.
WHOLE_DISK = re.compile(r"(sd|vd|xvd|hd|dasd)[a-z]+|nvme\d+n\d+|(mmcblk|pmem|rbd|nbd)\d+")
NVME_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")
"""Its two groups make up its disk's name."""
