"""The manual's links lead somewhere, and its commands are the program's."""

import re
import shlex

import pytest
from markdown_it import MarkdownIt

from tests.support import command_reference
from tests.support.needs import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def links(page):
    html = MarkdownIt().enable("table").render(read(page))
    for link in re.findall(r'(?:href|src)="([^"]+)"', html):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    prose = re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]

    assert broken == []


def test_the_index_lists_every_page():
    listed = {target for target, _ in links(DOCS / "index.md")}

    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "index.md"}


def test_every_picture_is_shown():
    shown = {target for page in PAGES for target, _ in links(page)}

    assert set((DOCS / "images").iterdir()) - shown == set()


@pytest.mark.parametrize("folder", ["app", "study", "training", "benchmarks", "deploy"])
def test_the_pages_that_comments_name_exist(folder):
    files = [one for one in (ROOT / folder).rglob("*") if one.suffix in (".py", ".toml", ".yaml")]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", read(file))}

    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_command_reference_is_current():
    assert read(command_reference.PAGE) == command_reference.page(), "Run `make docs`."


def test_the_examples_use_real_commands_and_options():
    options = {
        path: {flag for one in command.params for flag in one.opts + one.secondary_opts}
        for path, command in command_reference.commands()
    }
    examples = [
        line.strip()
        for page in PAGES
        for block in re.findall(r"```\n(.*?)```", read(page), re.DOTALL)
        for line in block.splitlines()
        if line.strip().startswith("sim2human ")
    ]

    assert examples
    for example in examples:
        words = shlex.split(example.split(" -- ")[0], comments=True)
        known = options.get(" ".join(words[:3]), options.get(" ".join(words[:2])))
        assert known is not None, example
        assert {word for word in words if word.startswith("--")} <= known, example
