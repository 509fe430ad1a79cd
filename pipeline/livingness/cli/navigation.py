"""The commands for plans: `wayfind` and `compare`."""

from typing import Annotated

import typer

from livingness.cli.arguments import JsonFlag, QuietFlag
from livingness.cli.summary import format_table, print_json
from livingness.cli.terminal import show_progress


def run_wayfinding(
    plan: Annotated[str, typer.Argument(help="Wall lines in a vector file, a black and white image, or a store.")],
    output: Annotated[str, typer.Argument(metavar="OUTPUT.zarr", help="The store to write.")],
    spacing: Annotated[
        float | None, typer.Option(metavar="S", help="Between lattice points. Default for an image: one pixel.")
    ] = None,
    at: Annotated[
        tuple[float, float] | None, typer.Option(metavar="X Y", help="A position in the open space to fill from.")
    ] = None,
    layer: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A layer that holds walls. Repeat it for several.")
    ] = None,
    id: Annotated[
        int | None, typer.Option("--id", metavar="ID", help="For a store: the substructure to analyse.")
    ] = None,
    journeys: Annotated[int, typer.Option(metavar="N", help="Random pairs of a start and a target.")] = 24,
    generations: Annotated[int, typer.Option(metavar="N", help="Generations of agents on each journey.")] = 40,
    no_trail: Annotated[bool, typer.Option("--no-trail", help="A control: agents do not sense their trail.")] = False,
    no_inheritance: Annotated[bool, typer.Option("--no-inheritance", help="A control: offspring start blank.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same result.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a store of another plan or job.")] = False,
    as_json: JsonFlag = False,
    quiet: QuietFlag = False,
) -> None:
    """Run `livingness wayfind`, whose help text comes from the registry."""
    with show_progress(quiet, log_progress=False) as progress:
        from livingness.analyses.wayfinding_outputs import summarize_wayfinding
        from livingness.navigation import wayfind

        result = wayfind(
            plan,
            output,
            spacing=spacing,
            at=at,
            layer=layer,
            id=id,
            journeys=journeys,
            generations=generations,
            trail=not no_trail,
            inheritance=not no_inheritance,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    summary = summarize_wayfinding(result.store, result)
    print_json(summary.json_fields) if as_json else print(f"{summary.text}\n\nStored in {result.store.directory}")


def compare_plans(
    stores: Annotated[list[str], typer.Argument(metavar="STORE...", help="Two or more outputs of wayfind.")],
    figure: Annotated[str | None, typer.Option(metavar="FILE", help="Also draw them, as .png, .svg or .pdf.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the figure if it exists.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare the intelligibility and livingness of plans."""
    from livingness.analyses.wayfinding_outputs import COMPARISON_LABELS
    from livingness.navigation import compare

    table = compare(*stores, figure=figure, overwrite=overwrite).reset_index()
    plans = table.astype(object).where(table.notna(), None).to_dict("records")
    if as_json:
        return print_json({"plans": plans})
    rows = [[label, *(plan[key] for plan in plans)] for key, label in COMPARISON_LABELS.items()]
    notes = [f"{plan['plan']} is not decomposable, so it has L but no LR." for plan in plans if plan["LR"] is None]
    return print(
        "\n".join([format_table(["", *table["plan"]], rows), *notes, *([f"Wrote {figure}"] if figure else [])])
    )
