"""The headline figures of how busy the whole cluster is."""

from collections.abc import Iterator

from rackpulse.app.components.links import link
from rackpulse.app.components.tables import Stat
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, counted, percent


def usage_stats(use: Row) -> Iterator[Stat]:
    for unit, kind, noun, label, metric in [
        ("gpu", "gpu", "GPU", "GPUs busy", "gpu.util_pct"),
        ("core", "cpu", "core", "Cores busy", "cpu.busy_cores"),
    ]:
        if not (total := use[f"{unit}s"]):
            continue
        busy, reserved = use[f"busy_{unit}s"], use[f"reserved_{unit}s"]
        busy_pct, note = None, "not measured"
        if measured := use[f"measured_{unit}s"]:
            busy_pct = percent(100 * busy / measured)
            note = f"{amount(busy)} of {counted(round(measured), noun)}"
            if (unmeasured := total - round(measured)) > 0:
                note += f"; {unmeasured:,} more not measured"
        yield Stat(label, busy_pct, note, link=link("explore", metric=metric))
        used_pct = use[f"{kind}_efficiency_pct"]
        yield Stat(
            f"{kind.upper()} efficiency",
            None if used_pct is None else percent(used_pct),
            "reservation unknown" if reserved is None else f"of {amount(reserved)} reserved",
            link=link("efficiency", sort=f"{unit}s"),
        )
