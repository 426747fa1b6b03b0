"""Every command that the docs show is one that the command line takes. tests/answering runs the examples of use."""

import ast
import shutil

import pytest
import typer

from csteer.cli.main import app
from csteer.tasks.build import Build
from tests import docs

each_page = pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.name)


def command_of(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def test_commands_are_found_in_the_docs():
    assert {"init", "build", "ask", "vectors"} <= {words[0] for page in docs.PAGES for words in docs.commands(page)}


@each_page
def test_commands_parse_and_set_only_keys_that_exist(page, tmp_path, monkeypatch):
    shutil.copy(docs.ROOT / "params.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    for words in docs.commands(page):
        command, arguments = command_of(words)
        if overrides := command.make_context("csteer", arguments).params.get("overrides"):
            assert Build.open(overrides=overrides).config


@each_page
def test_commands_and_options_named_in_running_text_exist(page):
    for words in docs.mentions(page):
        command, arguments = command_of(words)
        options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        assert {word.strip("[]") for word in arguments if word.lstrip("[").startswith("--")} <= options, words


@each_page
def test_python_examples_import_what_exists(page):
    for block in docs.blocks(page, "python"):
        imports = [node for node in ast.parse(block).body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(ast.Module(imports, []), str(page), "exec"), {})
