"""The manual against the product: the output that it shows, its links, and its flags."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import binheft
from binheft.cli import COMMANDS, build_parser, main
from tests.product import examples
from tests.tools import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language: str) -> pytest.MarkDecorator:
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


def missing_lines(shown: str, printed: str, varies: bool) -> list[str]:
    """The manual may leave out lines and end one early with `…`, but not reorder them."""

    def lines(text: str) -> list[str]:
        if varies:
            text = re.sub(r"[-+~]?\b\w*\d[\w,.]*(%| (?:[KMG]iB|B|m?s)\b)?", "N", text)
        return [" ".join(line.split()) for line in text.splitlines() if line.strip(" ─")]

    def matches(line: str, other: str) -> bool:
        return line == other or (line.endswith(" …") and other.startswith(line[:-2]))

    rest = iter(lines(printed))
    return [line for line in lines(shown) if not any(matches(line, other) for other in rest)]


def test_a_wrong_figure_in_the_manual_is_noticed() -> None:
    printed = "Name  File\ntable  40.0 KiB\nother  1 B\n"
    assert missing_lines("Name File\nother …", printed, varies=False) == []
    assert missing_lines("table  41.0 KiB", printed, varies=False) == ["table 41.0 KiB"]
    assert missing_lines("table  2 MiB", printed, varies=True) == []
    assert missing_lines("other 1 B\nName File", printed, varies=True) == ["Name File"]


@pages_with("console")
def test_commands_print_what_is_shown(page: Path, project: Path) -> None:
    if add_examples := examples.FOR_PAGE.get(page.name):
        add_examples(project)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    text = "".join(blocks(page, "console"))
    commands = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
    assert commands
    # Each line has a shell of its own, which passes its folder on to the next.
    folder = project / ".folder"
    folder.write_text(str(project))
    for command, shown in commands:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"trap 'pwd > {folder}' EXIT\n{command}"],
            cwd=folder.read_text().strip(),
            env=environment,
            capture_output=True,
            text=True,
        )
        expected = re.search(r"# exit (\d)", command)
        assert done.returncode == (int(expected[1]) if expected else 0), (command, done.stderr)
        printed = done.stdout + done.stderr
        assert missing_lines(shown, printed, "# varies" in command) == [], (command, printed)


@pages_with("python")
def test_python_shown_runs(page: Path, project: Path) -> None:
    run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=project)


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_links_lead_somewhere(page: Path) -> None:
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_command_and_flag() -> None:
    reference = (ROOT / "docs/reference.md").read_text()
    (commands,) = [a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    flags = {
        flag
        for parser in commands.choices.values()
        for action in parser._actions
        for flag in action.option_strings
    }
    assert set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-[ho]\b)", reference)) == flags | {
        "--version"
    }
    assert [name for name in commands.choices if f"binheft {name}" not in reference] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_examples(command: str, capsys: pytest.CaptureFixture) -> None:
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    printed = capsys.readouterr().out
    assert f"examples:\n  binheft {command}" in printed
    assert "%%" not in printed


def test_the_api_page_has_every_public_name() -> None:
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in binheft.__all__ if f"`{name}" not in page] == []
