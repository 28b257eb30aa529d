"""A command that refuses contradictory flags."""

import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from fairreg.errors import InputError


class Command(TyperCommand):
    """Typer keeps the last value of a repeated flag, and says nothing."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The same parser runs first with every option repeatable, which shows all the values.
        repeatable = copy.copy(self)
        repeatable.params = [copy.copy(param) for param in self.params]
        single = [
            param
            for param in repeatable.params
            if isinstance(param, TyperOption) and not (param.multiple or param.is_flag)
        ]
        for option in single:
            option.multiple = True
        given = repeatable.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            values = list(dict.fromkeys(given.get(option.name or "", [])))
            if len(values) > 1:
                raise InputError(
                    f"{option.opts[0]} takes one value, but is given as "
                    f"{' and '.join(map(repr, values))}. Keep one."
                )
        return super().parse_args(ctx, args)
