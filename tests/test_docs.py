"""The links and source paths in the Markdown files lead somewhere."""

import os
import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tests.support.programs import REPOSITORY

SOURCE_PATH = re.compile(
    r"`((?:app|benchmarks|processors|producers|rackpulse|sinks|tests|tools)/[\w/]*\.py)`"
)
CREATED_BY_GUIDES = {
    "producers/collectors/files.py",
    "rackpulse/importers/site_log.py",
    "tests/app/pages/test_heat.py",
}


def markdown_files():
    for folder, subfolders, files in os.walk(REPOSITORY):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "build"]
        yield from (Path(folder, name) for name in files if name.endswith(".md"))


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def links_of(page):
    """The targets of links and images, as (path, anchor). Those on other hosts are left out."""
    for token in tokens_of(page):
        for child in token.children or ():
            if (address := child.attrGet("href") or child.attrGet("src")) and not urlsplit(address).scheme:
                path, _, anchor = unquote(address).partition("#")
                yield ((page.parent / path).resolve() if path else page), anchor


def anchors_of(page):
    """The anchors that GitHub gives to the headings. It numbers those that repeat."""
    anchors = []
    for opening, heading in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchors.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    return {*anchors, *(f"{one}-{n}" for one in anchors for n in range(1, anchors.count(one)))}


def broken_links(page):
    return [
        f"{os.path.relpath(target, page.parent)}#{anchor}".removesuffix("#")
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target))
    ]


def test_every_relative_link_and_anchor_resolves():
    pages = list(markdown_files())
    assert REPOSITORY / "docs/tutorial.md" in pages
    assert {str(page): broken for page in pages if (broken := broken_links(page))} == {}


def test_every_source_file_that_the_manual_names_exists():
    named = {path for page in markdown_files() for path in SOURCE_PATH.findall(page.read_text())}
    assert "processors/service.py" in named
    assert {path for path in named if not (REPOSITORY / path).exists()} == CREATED_BY_GUIDES


def test_the_readme_links_to_every_page_of_the_manual():
    linked = {target for target, _ in links_of(REPOSITORY / "README.md")}
    assert {page.resolve() for page in REPOSITORY.glob("docs/**/*.md")} - linked == set()


def test_broken_links_are_found(tmp_path):
    (tmp_path / "a.md").write_text("# A job's `run`\n## Twice\n## Twice\n```\n# Code\n```\n")
    (tmp_path / "b.md").write_text(
        "[1](a.md#a-jobs-run) [2](a.md#twice-1) [3](https://example.org/x.md) `[4](code.md)`\n\n"
        "| [5](a.md#code) |\n|---|\n| ![6](gone.png) [7](#nowhere) |\n"
    )
    assert broken_links(tmp_path / "b.md") == ["a.md#code", "gone.png", "b.md#nowhere"]
