"""Imports perftest's `--out_json`. Some builds omit the quotes, so a JSON parser cannot read it."""

import math
import re

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.fabric.checks import contents_of, refuse_too_many, to_figure
from rackpulse.importers.fabric.perftest_log import NAME as NAME
from rackpulse.importers.fabric.perftest_log import checks_of
from rackpulse.importers.text import TextFile
from rackpulse.model import perftest
from rackpulse.system.errors import RackpulseError

_INFO = re.compile(r'\btest_info"?\s*:\s*\{([^{}]*)')
_RESULTS = re.compile(r'\bresults"?\s*:\s*\{([^{}]*)\}')
_MEMBER = re.compile(r'(?<![\w.])([\w.]+)"?\s*:\s*"?([^",\n]*)')
_COLUMNS = {
    "MsgSize": "#bytes",
    "n_iterations": "#iterations",
    "sl": "#sl",
    "BW_peak": "BW peak",
    "BW_average": "BW average",
    "MsgRate": "MsgRate",
    "percentile_99": "99% percentile",
    "percentile_99.9": "99.9% percentile",
    "tps_average": "tps average",
    "CPU_util": "CPU_Util",
}
_ROUNDING = 0.2
"""A wide tolerance, since few digits are printed. The two possible units differ by a factor of 119."""
_FIX = "import what perftest prints instead"


def recognises(file: TextFile) -> bool:
    head = "".join(file.head)
    return bool(_INFO.search(head)) and ("Connection_type" in head or "MsgSize" in head)


def read(file: TextFile, options: ImportOptions) -> Contents:
    text = file.text
    infos, tables = _INFO.findall(text), _RESULTS.findall(text)
    refuse_too_many(file, len(tables))
    if len(infos) != len(tables):
        raise RackpulseError(f"{file.path}: its results are missing or cut off; {_FIX}")
    try:
        results = list(map(_result, map(_members, infos), map(_members, tables)))
    except ValueError as error:
        raise RackpulseError(f"{file.path}: {error}") from None
    return contents_of(file, checks_of(file, options, results))


def _members(text: str) -> dict[str, str]:
    return {key: value.strip() for key, value in _MEMBER.findall(text)}


def _result(info: dict[str, str], members: dict[str, str]) -> perftest.Result:
    cells = {_COLUMNS.get(key, key): value for key, value in members.items()}
    if "#bytes" not in cells:
        raise ValueError(f"its results have no MsgSize; {_FIX}")
    unit = _bandwidth_unit(cells) if "BW average" in cells else "usec"
    return perftest.result(cells, dict.fromkeys(cells, unit), info.get("test", ""), info.get("Device"))


def _bandwidth_unit(cells: dict[str, str]) -> str:
    """The file gives no unit, so take the one in which bandwidth is message rate times message size."""
    size_bytes, rate_mpps, average = (
        to_figure(cells.get(column, "")) or 0 for column in ("#bytes", "MsgRate", "BW average")
    )
    expected_gbps = size_bytes * 8 * rate_mpps / 1000
    for unit in ("Gb/sec", "MiB/sec"):
        if average and math.isclose(average * perftest.GBPS_PER_UNIT[unit], expected_gbps, rel_tol=_ROUNDING):
            return unit
    raise ValueError(f"BW_average has no unit, and MsgRate times MsgSize fits none; {_FIX}")
