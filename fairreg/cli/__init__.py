"""The command line. Each command imports what it needs, so that ``fairreg list`` is instant."""

import sys
import warnings
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import fairreg
from fairreg._utils.permissions import as_private_as
from fairreg.cli import audit, compare, demo, manage, models, prediction, repair
from fairreg.cli.command import Command
from fairreg.cli.output import say
from fairreg.errors import FairregError, FairregWarning

app = typer.Typer(
    help="Train and audit classifiers for fairness across intersecting groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _private(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command write nothing that is more readable than the files that it is given."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        paths = {name: value for name, value in arguments.items() if isinstance(value, Path)}
        destination = paths.pop("out", Path())
        with as_private_as(paths.values(), destination):
            command(**arguments)

    return run


app.command("list", cls=Command)(manage.list_entries)
app.command(cls=Command)(demo.demo)
for _command in (compare.compare, audit.audit, repair.repair, models.fit, prediction.predict):
    app.command(cls=Command)(_private(_command))
app.command(cls=Command)(manage.cache)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fairreg {fairreg.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Declare the flags that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake gives one message and exit status 1."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # A label must not crash an ASCII terminal.
    with warnings.catch_warnings():
        warnings.simplefilter("always", FairregWarning)  # They are part of a command's answer.
        warnings.showwarning = partial(_show_warning, set())
        try:
            app(arguments, prog_name="fairreg")
        except (FairregError, OSError) as error:
            say(f"Error: {error}", file=sys.stderr)
            raise SystemExit(1) from None
        except MemoryError:
            say("Error: The input is too large for the memory that is free.", file=sys.stderr)
            raise SystemExit(1) from None


def _show_warning(shown: set[str], message: Warning | str, *location: Any, **more: Any) -> None:
    if str(message) not in shown:
        shown.add(str(message))
        say(f"Warning: {message}", file=sys.stderr)
