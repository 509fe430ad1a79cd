"""Running the command line in this process."""

import json

from typer.testing import CliRunner

from livingness.cli.commands import app


def invoke_app(*arguments):
    """Run a command, and return its standard output. An `InputError` propagates."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def invoke_json(*arguments):
    return json.loads(invoke_app(*arguments, "--json"))
