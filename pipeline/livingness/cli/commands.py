"""The Typer application. Each command imports its dependencies when it runs, so that `--help` loads none of them."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from livingness.analyses import registry
from livingness.cli import export, jobs, navigation, report, score, view
from livingness.cli.analyses import create_analysis_command, create_command_class
from livingness.version import __version__

DEFAULT_SECTION = "Analyse a store"
COMMANDS_BY_SECTION = {
    "Score": ("score", "run", "plan", "schema"),
    "Read a store": ("show", "view", "report", "export", "verify", "pyramid"),
    DEFAULT_SECTION: ("cities", "change", "fit", "sum"),
    "Shapes and lines": ("upwrite", "similar", "corridors", "skeleton"),
    "Wayfinding and routes": ("wayfind", "compare", "route"),
}
"""The sections of `--help`, in order. A command that is not listed goes to the end of `DEFAULT_SECTION`."""


class _SectionedGroup(TyperGroup):
    """Lists the commands by section. Typer's own panels need Rich, whose import would slow `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        listed_names = {name for names in COMMANDS_BY_SECTION.values() for name in names}
        unlisted_names = tuple(name for name in self.commands if name not in listed_names)
        name_width = max(map(len, self.commands))
        for title, names in COMMANDS_BY_SECTION.items():
            rows = [
                (name.ljust(name_width), self.commands[name].get_short_help_str(formatter.width - name_width - 4))
                for name in names + (unlisted_names if title == DEFAULT_SECTION else ())
                if name in self.commands
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def create_app() -> typer.Typer:
    """Return the application, with one command for each registered analysis."""
    app = typer.Typer(
        cls=_SectionedGroup,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_accept_global_options)
    app.command("score")(score.print_scores)
    app.command("run")(jobs.run_job_file)
    app.command("plan")(jobs.print_plan)
    app.command("show")(jobs.show_store)
    app.command("verify")(jobs.verify_chunks)
    app.command("export", help=export.format_export_help())(export.write_export)
    app.command("view")(view.serve_map)
    app.command("report")(report.write_page)
    for analysis in registry.ANALYSES:
        if analysis.name == "wayfind":
            app.command(analysis.name, help=analysis.help)(navigation.run_wayfinding)
            continue
        command_class = create_command_class(analysis)
        app.command(analysis.name, cls=command_class, help=analysis.help)(create_analysis_command(analysis))
    app.command("compare")(navigation.compare_plans)
    app.command("schema")(jobs.print_schema)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"livingness {__version__}")
        raise typer.Exit


def _accept_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Exact livingness scores for rasters of any size.

    Start with `livingness score RASTER`. Exit status: 0 done, 2 bad job or input, 1 failure, 130 interrupted.
    """


app = create_app()
