import re

import pytest
import typer

from tests import requirements
from worker.cli.main import app

PAGES = sorted([*requirements.ROOT.glob("*.md"), *requirements.ROOT.glob("docs/*.md")])


def list_anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file_name if file_name else page
        assert target.exists(), file_name
        assert not anchor or anchor in list_anchors(target), f"{file_name}#{anchor}"


def test_the_readme_links_every_page():
    readme = (requirements.ROOT / "README.md").read_text()

    assert [
        page.name for page in PAGES if page.parent.name == "docs" and f"docs/{page.name}" not in readme
    ] == []


def test_the_command_table_lists_every_command():
    manual = (requirements.ROOT / "docs/commands.md").read_text()

    assert [name for name in typer.main.get_command(app).commands if f"`{name}`" not in manual] == []
