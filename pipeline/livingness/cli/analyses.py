"""The command of each analysis, generated from its entry in the registry."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from livingness.analyses.registry import Analysis, CommandOption
from livingness.cli.arguments import JsonFlag, QuietFlag, StorePath, open_store, parse_numbers
from livingness.cli.summary import format_table, print_json
from livingness.cli.terminal import show_progress


def create_command_class(analysis: Analysis) -> type[TyperCommand]:
    """Return a command class that applies each `text_option`, as Typer has no option with a variable value count."""
    text_flags = {
        _get_flag(option.name): _get_flag(option.text_option) for option in analysis.options if option.text_option
    }

    class AnalysisCommand(TyperCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            for index, argument in enumerate(args):
                flag, separator, value = argument.partition("=")
                if flag in text_flags and not _is_number(value if separator else "".join(args[index + 1 : index + 2])):
                    args[index] = text_flags[flag] + separator + value
            return super().parse_args(ctx, args)

    return AnalysisCommand


def _is_number(text: str) -> bool:
    """Also accept a comma-separated list of numbers, so that it gets the numeric option's error message."""
    return not text.strip("+-.,0123456789eE ") and (not text or any(map(str.isdigit, text)))


def create_analysis_command(analysis: Analysis) -> Callable[..., None]:
    """Return a function whose signature gives Typer the arguments `STORE`, `analysis.options` and `--json`."""

    def run_analysis(
        store: StorePath, *, as_json: JsonFlag = False, quiet: QuietFlag = False, **option_values: Any
    ) -> None:
        from livingness.result import Result

        keywords: dict[str, Any] = {}
        for option in analysis.options:
            keywords |= _convert_to_keywords(option, option_values[option.name])
        opened_store = open_store(store)
        with show_progress(quiet, log_progress=False) as progress:
            keywords |= {"progress": progress} if analysis.reports_progress else {}
            result = getattr(Result(opened_store), analysis.name)(**keywords)
        summary = analysis.load_function(analysis.summary)(opened_store, result)
        if as_json:
            print_json(summary.json_fields)
            return
        table = summary.rows and format_table(summary.header, summary.rows)
        steps = "steps/*/" if opened_store.is_series else ""
        location = (
            analysis.group and f"Stored in {summary.location or opened_store.directory / (steps + analysis.group)}"
        )
        print("\n\n".join(filter(None, (summary.text, table, location))))

    store_parameter, json_parameter, quiet_parameter, _ = signature(run_analysis).parameters.values()
    if analysis.takes_series:
        store_argument = typer.Argument(metavar="STORE", help="A finished store, a whole series or one of its steps.")
        store_parameter = store_parameter.replace(annotation=Annotated[str, store_argument])
    parameters = [store_parameter, *map(_create_parameter, analysis.options), json_parameter]
    parameters += [quiet_parameter] if analysis.reports_progress else []
    run_analysis.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return run_analysis


def _get_flag(option_name: str) -> str:
    return "--" + option_name.replace("_", "-")


def _create_parameter(option: CommandOption) -> Parameter:
    value_type = str if option.value_type == list[float] else option.value_type
    if option.is_positional:
        typer_parameter = typer.Argument(metavar=option.metavar, help=option.help)
    else:
        typer_parameter = typer.Option(_get_flag(option.name), metavar=option.metavar, help=option.help)
    annotation = Annotated[value_type | None, typer_parameter]  # type: ignore[valid-type]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, annotation=annotation, default=option.default)


def _convert_to_keywords(option: CommandOption, value: Any) -> dict[str, Any]:
    if option.keywords:
        return dict(zip(option.keywords, value, strict=True)) if value else {}
    return {option.name: parse_numbers(_get_flag(option.name), value) if option.value_type == list[float] else value}
