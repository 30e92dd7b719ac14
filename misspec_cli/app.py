"""The commands, their options and their exit codes. JAX is imported only once a command runs."""

import importlib
import io
import sys
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from .cache import compiled_code_kept

INVALID, INCOMPLETE = 1, 3  # A malformed command exits with 2.
_CODES = (
    "Exit code: 0 if the answer is complete; 3 if a status is not OK, so that what is shown may be incomplete; "
    "1 for a bad model, value or file; 2 for a malformed command."
)

Model = Annotated[str, Argument(help="A name from `misspec models`, or path.py:name for your own.", metavar="MODEL")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Set a parameter to a number or a list such as [1,2]. Repeat for more."),
]
Outputs = Annotated[
    list[str] | None,
    Option("--output", "-o", metavar="FILE", help="Write a .csv, .json or .tex file. Repeat for more."),
]
Plot = Annotated[str | None, Option("--plot", metavar="FILE", help="Draw a .png, .pdf or .svg figure.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Let --output and --plot replace existing files.")]
Grid = Annotated[
    list[str] | None,
    Option(
        "--grid", metavar="NAME=LOW:HIGH:COUNT", help="An axis of even steps, or NAME=[1,2,5]. Repeat for a product."
    ),
]
Points = Annotated[
    str | None, Option("--points", metavar="FILE", help="A CSV file with a column for each parameter, under its name.")
]
Decimal = Annotated[
    Literal["point", "comma"] | None, Option(help="The decimal mark of --points, if its numbers leave that in doubt.")
]
Store = Annotated[
    str | None,
    Option("--store", metavar="FOLDER", help="Save to a zarr store as it goes. The same command resumes it."),
]
_TABLE = "The one table for --output and --json."

app = typer.Typer(
    help="Berk-Nash equilibria of misspecified models. Try: misspec solve monopolist",
    epilog=_CODES,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _run(context: typer.Context) -> None:
    """Hand the options to the function of the command's name in `verbs`."""
    from misspec_jax import ModelError

    verb: Any = getattr(importlib.import_module(".verbs", __package__), context.command.name or "")
    try:
        is_complete = verb(**context.params)
    except BrokenPipeError:
        raise
    except (ModelError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(INVALID) from error
    raise typer.Exit(0 if is_complete else INCOMPLETE)


@app.command()
def models(
    context: typer.Context,
    model: Annotated[str | None, Argument(help="A model to describe.", metavar="[MODEL]")] = None,
    as_json: Json = False,
) -> None:
    """List the catalogue, or show a model's parameters."""
    _run(context)


@app.command(epilog=_CODES)
def solve(
    context: typer.Context,
    model: Model,
    settings: Settings = None,
    outputs: Outputs = None,
    plot: Plot = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Find every equilibrium.

    Example: misspec solve effort --set self_image=4 --output effort.csv
    """
    _run(context)


@app.command(epilog=_CODES)
def statics(
    context: typer.Context,
    model: Model,
    of: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Quantities, such as action,loss. By default the usual ones.")
    ] = None,
    wrt: Annotated[list[str] | None, Option(metavar="NAMES", help="Parameters or entries. By default all.")] = None,
    settings: Settings = None,
    outputs: Outputs = None,
    table: Annotated[
        Literal["statics", "equilibria", "derivatives", "elasticities"] | None, Option(help=_TABLE)
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Give the derivatives and elasticities of each equilibrium.

    Example: misspec statics effort --of action,loss --wrt self_image
    """
    _run(context)


@app.command(epilog=_CODES)
def sweep(
    context: typer.Context,
    model: Model,
    grid: Grid = None,
    points: Points = None,
    decimal: Decimal = None,
    derivatives: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Parameters in which to differentiate, such as c,kappa.")
    ] = None,
    store: Store = None,
    settings: Settings = None,
    outputs: Outputs = None,
    plot: Plot = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Solve on a grid, or at the points of a file.

    Example: misspec sweep effort --grid self_image=1:5:100 --output sweep.csv
    """
    if bool(grid) == (points is not None):
        context.fail("Give either --grid or --points.")
    _run(context)


@app.command(epilog=_CODES)
def trace(
    context: typer.Context,
    model: Model,
    span: Annotated[str, Argument(metavar="NAME=LOW:HIGH", help="A parameter or entry, and its range.")],
    seeds: Annotated[int | None, Option(metavar="COUNT", help="At how many values to search for branches.")] = None,
    settings: Settings = None,
    outputs: Outputs = None,
    table: Annotated[Literal["branches", "events"] | None, Option(help=_TABLE)] = None,
    plot: Plot = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Follow every branch along a parameter, and locate its folds.

    Example: misspec trace assessment misperception=-0.1:0.3 --plot diagram.pdf
    """
    _run(context)


@app.command(epilog=_CODES)
def simulate(
    context: typer.Context,
    model: Model,
    periods: Annotated[int, Option(help="The length of each path.")] = 1000,
    paths: Annotated[int, Option(help="The number of paths.")] = 100,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, metavar="INTEGER", help="Of the random numbers.")] = 0,
    particles: Annotated[int | None, Option(help="In each posterior.")] = None,
    discount: Annotated[float, Option(help="Above 0, the agent values what she will learn.")] = 0.0,
    anticipated: Annotated[bool, Option("--anticipated", help="She acts on the likeliest parameter.")] = False,
    grid: Grid = None,
    points: Points = None,
    decimal: Decimal = None,
    store: Store = None,
    settings: Settings = None,
    outputs: Outputs = None,
    table: Annotated[Literal["paths", "ends"] | None, Option(help=_TABLE)] = None,
    plot: Plot = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Simulate Bayesian learning, and show where it ends.

    Example: misspec simulate effort --periods 10000 --plot paths.png
    """
    if sum(map(bool, (grid, points, plot))) > 1:
        context.fail("Give at most one of --grid, --points and --plot, as a figure shows one parameter value.")
    _run(context)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name such as θ must not cost the answer.
    with compiled_code_kept():
        app(prog_name="misspec")
