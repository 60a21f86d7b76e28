"""The docs say what the code does: `make docs` writes the command reference, and the examples are tried."""

import os
import re
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
# These pages' examples need nothing but the demo's folder. The others name a warehouse or a project of the reader's.
RUNNABLE = ["README.md", "docs/history.md"]
PREFACE = """# Commands

Results go to standard output, and progress and messages to standard error. The exit status is 0 for done, 1 for refused
or failed, 2 for wrong usage, and 75 when an input day is not there yet. A DAY is `2024-03-04`, `20240304` or a moment
such as `2024-03-04T09:30`.
"""


def commands(group=main, words=("dayfold",)):
    for name, command in sorted(group.commands.items()):
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


def blocks(page, language=r"\w*"):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)
    return [text for its_language, text in fenced if re.fullmatch(language, its_language)]


def examples(page):
    """The arguments of each command shown, without the words of explanation beside it."""
    lines = [part for block in blocks(page) for part in re.split(r"\n|&& ", block.replace("\\\n", ""))]
    shown = [
        found[1] for line in lines if (found := re.match(r"(?:\$ )?dayfold ([a-z].*?)(?:\s{3,}.*| [|>] .*)?$", line))
    ]
    return [shlex.split(text, comments=True) for text in shown]


def test_the_command_reference_is_the_commands_own_help():
    sections = [PREFACE]
    for words, command in commands():
        settings = {**main.context_settings, "terminal_width": 116, "max_content_width": 116}
        text = command.get_help(click.Context(command, info_name=" ".join(words), **settings))
        sections.append(f"## {' '.join(words[1:])}\n\n```text\n{text}\n```\n")
    reference = ROOT / "docs/commands.md"
    if os.environ.get("DAYFOLD_WRITE_DOCS"):
        reference.write_text("\n".join(sections))
    assert reference.read_text() == "\n".join(sections), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES)
def test_examples_use_commands_and_options_that_exist(page):
    for arguments in examples(page):
        [(words, command)] = [pair for pair in commands() if list(pair[0][1:]) == arguments[: len(pair[0]) - 1]]
        command.make_context(" ".join(words), arguments[len(words) - 1 :])


@pytest.mark.parametrize("page", RUNNABLE)
def test_examples_run_in_the_demos_folder(page, tmp_path, monkeypatch):
    dayfold.demo(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert examples(page)
    for arguments in examples(page):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    for program in blocks(page, "python"):
        exec(program, {})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page])
    assert [target for target in targets if not (ROOT / page).parent.joinpath(target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in PAGES["README.md"]] == []
