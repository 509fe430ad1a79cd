"""The sections of `livingness --help`."""

import re

import typer
from typer.testing import CliRunner

from livingness.cli.commands import DEFAULT_SECTION, create_app


def test_help_lists_each_command_once_and_unlisted_commands_in_the_default_section():
    app = create_app()
    app.command("unlisted", help="Has no section.")(lambda: None)
    output = CliRunner().invoke(app, ["--help"]).stdout
    sections = {
        title: re.findall(r"^  (\w+) ", body, re.MULTILINE)
        for title, body in re.findall(r"^(\w.*):\n((?:  .*\n)+)", output, re.MULTILINE)
    }
    assert sorted(name for names in sections.values() for name in names) == sorted(typer.main.get_command(app).commands)
    assert (sections["Score"][:2], sections[DEFAULT_SECTION][-1]) == (["score", "run"], "unlisted")
