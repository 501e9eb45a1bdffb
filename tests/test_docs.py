"""The manual keeps up with the code."""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import kweave
from kweave import operators

ROOT = Path(__file__).parents[1]
API = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("package", [kweave, operators], ids=lambda package: package.__name__)
def test_the_api_page_names_everything_public(package):
    assert [name for name in package.__all__ if not re.search(rf"`(kweave\.)?{name}[`(]", API)] == []


def test_the_api_page_names_every_need():
    assert [need.name for need in dataclasses.fields(kweave.Needs) if f"| `{need.name}` |" not in API] == []


def test_the_api_page_has_the_true_arguments():
    n_calls = 0
    for package, rows in re.findall(r"^\| `(kweave[\w.]*)\.` .*\n((?:\|.*\n)+)", API, re.MULTILINE):
        cells = " ".join(row.split("|")[1] for row in rows.splitlines())
        for name, arguments in re.findall(r"`([\w.]+)\((.*?)\)`", cells):
            parameters = inspect.signature(pkgutil.resolve_name(f"{package}.{name}")).parameters
            assert re.findall(r"\w+", arguments) == [each for each in parameters if each != "self"], name
            n_calls += 1
    assert n_calls > len(operators.__all__)


def test_the_api_page_shows_the_example_as_it_is():
    example = (ROOT / "examples" / "own_method.py").read_text(encoding="utf-8")
    assert example[example.index("from torch") : example.index("if __name__")] in API


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/*.md")]:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
