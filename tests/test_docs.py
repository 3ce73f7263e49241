import re
import shlex
from pathlib import Path

import pytest
import typer

from annotator.cli import app
from annotator.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("learners/**/README.md")]
parametrize_pages = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(ROOT))
)


@parametrize_pages
def test_page_links_and_named_files_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    for path in re.findall(
        r"`((?:annotator|backend|learners|tests)/[\w/]+\.py)`", page.read_text()
    ):
        assert (ROOT / path).exists(), path


@parametrize_pages
def test_page_commands_parse_and_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text = page.read_text().replace("\\\n", "")
    for line in re.findall(r"^(?:\w+=\S+ )?(?:\.venv/bin/)?annotator (.*)", text, re.MULTILINE):
        command, arguments = typer.main.get_command(app), shlex.split(line)
        while arguments and arguments[0] in getattr(command, "commands", ()):
            command = command.commands[arguments.pop(0)]
        assert not arguments or not hasattr(command, "commands"), line
        command.make_context("annotator", arguments)
    # The examples of a page are one program.
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, namespace)


def test_reference_lists_every_command_and_setting():
    reference = (ROOT / "docs" / "reference.md").read_text()
    documented_names = set(re.findall(r"^\| `(\w[\w-]*)", reference, re.MULTILINE))
    assert documented_names == {*typer.main.get_command(app).commands, *Settings.model_fields}
