"""The command line. Each command imports what it needs, so that ``fairreg list`` is instant."""

import atexit
import gc
import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial, wraps
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

import fairreg
from fairreg._utils.permissions import as_private_as
from fairreg.cli import (
    adapt,
    audit,
    compare,
    demo,
    export,
    manage,
    models,
    monitor,
    prediction,
    repair,
)
from fairreg.cli.output import say
from fairreg.errors import FairregError, FairregWarning, InputError

app = typer.Typer(
    help="Train and audit classifiers for fairness across intersecting groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _add(command: Callable[..., None]) -> None:
    """Offer a command that reads files. Typer gets each field of its groups as a flag."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    flat: list[inspect.Parameter] = []
    for name, flag in own.items():
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [flag]

    @wraps(command)
    def run(**flags: Any) -> None:
        paths = {name: value for name, value in flags.items() if isinstance(value, Path)}
        destination = paths.pop("out", Path())
        for name, group in groups.items():
            flags[name] = group(*map(flags.pop, group.__annotations__))
        with as_private_as(paths.values(), destination):
            command(**flags)

    vars(run)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    app.command()(run)


app.command("list")(manage.list_entries)
app.command()(demo.demo)
for _command in (compare.compare, audit.audit, repair.repair, models.fit, prediction.predict):
    _add(_command)
_add(adapt.adapt)
_add(export.export)
_add(monitor.monitor)
app.command()(manage.cache)


@app.callback(invoke_without_command=True)
def _show_version(
    asked: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if asked:
        print(f"fairreg {fairreg.__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake gives one message and exit status 1."""
    if arguments is None:  # The process is ours.
        _collect_less()
    if hasattr(sys.stdout, "reconfigure"):
        # A label that a Windows log or an ASCII terminal lacks is spelt out, and stays distinct.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", FairregWarning)  # They are part of a command's answer.
        warnings.showwarning = partial(_show_warning, set())
        try:
            program = typer.main.get_command(app)
            _check_repeats(program, sys.argv[1:] if arguments is None else arguments)
            program(arguments, prog_name="fairreg")
        except (FairregError, OSError) as error:
            say(f"Error: {error}", file=sys.stderr)
            raise SystemExit(1) from None
        except MemoryError:
            say("Error: The input is too large for the memory that is free.", file=sys.stderr)
            raise SystemExit(1) from None


def _collect_less() -> None:
    """Full garbage collections, while torch loads and at exit, took a third of a short command."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


def _check_repeats(program: Any, arguments: list[str]) -> None:
    """Typer would keep the last value of a repeated flag, and say nothing."""
    words = [part for word in arguments for part in word.split("=", word.startswith("--"))]
    for option in program.commands.get(words[0] if words else "", program).params:
        if option.opts[0].startswith("--") and not (option.multiple or option.is_flag):
            values = dict.fromkeys(value for flag, value in pairwise(words) if flag in option.opts)
            if len(values) > 1:
                raise InputError(
                    f"{option.opts[0]} takes one value, but is given as "
                    f"{' and '.join(map(repr, values))}. Keep one."
                )


def _show_warning(shown: set[str], message: Warning | str, *location: Any, **more: Any) -> None:
    if str(message) not in shown:
        shown.add(str(message))
        say(f"Warning: {message}", file=sys.stderr)
