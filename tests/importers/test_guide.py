"""The importer in docs/how-to/add-an-importer.md works as the guide says."""

import re
from pathlib import Path
from types import ModuleType

from rackpulse.importers import formats
from tests.importers.logs import read, refused, store_logs
from tests.support.samples import query

GUIDE = Path(__file__).parents[2] / "docs/how-to/add-an-importer.md"


def test_the_guides_importer_stores_its_example(store, tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL))
    importer = ModuleType("site_log")
    exec(blocks["python"], vars(importer))
    monkeypatch.setattr(formats, "FORMATS", (importer, *formats.FORMATS))
    assert store_logs(store, blocks["text"], blocks["text"]) == [(4, 0), (0, 4)]
    assert query(store, re.search(r'"(select .*)"', blocks["sh"])[1]) == [("0", 98), ("1", 4)]
    with refused("line 6...is not a time"):
        read(tmp_path, blocks["text"] + "oops\n")
