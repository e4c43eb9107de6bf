"""The source's imports follow the table in docs/architecture.md, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def layers():
    """Each folder's row in the table, with `include` for the public headers."""
    rows = re.findall(r"^\| (`(?:src|include)/.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    return {folder: number for number, row in enumerate(rows) for folder in re.findall(r"`(?:src/)?(\w+)/`", row)}


def imported_folders(path, known):
    folders = re.findall(r'^#include "(?:\.\./)?(\w+)/', path.read_text(), re.MULTILINE)
    return {folder for folder in folders if folder in known}


def test_imports_point_down():
    row = layers()
    for path in (ROOT / "src").rglob("*.[ch]*"):
        own = path.relative_to(ROOT / "src").parts[0]
        lowest = row["include"] if row[own] < row["include"] else len(row)
        for folder in imported_folders(path, row) - {own}:
            assert row[own] <= row[folder] <= lowest, f"{path} imports from {folder}/"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
