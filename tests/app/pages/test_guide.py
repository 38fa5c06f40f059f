"""The page in docs/how-to/add-a-page.md works as the guide says."""

import re
import shutil

from rackpulse.app.pages import routes
from tests.support import pages
from tests.support.programs import REPOSITORY


def test_the_guides_page_passes_the_guides_test(served, tmp_path, monkeypatch):
    guide = (REPOSITORY / "docs/how-to/add-a-page.md").read_text()
    script, route, test = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    folder = shutil.copytree(REPOSITORY / "app/pages", tmp_path / "pages")
    (folder / "heat").mkdir()
    (folder / "heat/page.py").write_text(script)
    monkeypatch.setattr(routes, "ROUTES", [*routes.ROUTES, *eval(route, vars(routes))])
    monkeypatch.setattr(pages, "files", lambda _: folder)

    assert pages.visit("heat", count="100").button_group[0].value == 100
    defined = {}
    exec(test, defined)
    defined["test_the_hottest_gpu_comes_first"](served)
