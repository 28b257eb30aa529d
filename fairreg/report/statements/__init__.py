"""What results say. Each statement is typed data, and only this package puts it into words."""

from collections.abc import Hashable, Iterable
from numbers import Number
from typing import Any, Self

import msgspec


class Statement(msgspec.Struct, frozen=True, kw_only=True):
    """One thing that a result says. A subclass adds its figures as fields, and its `words`.

    Attributes
    ----------
    parts : tuple
        The findings that it is about, if there are several. The figures are the first one's.
    """

    parts: tuple[Any, ...] = ()

    def words(self) -> str:
        """The sentence, without the findings' names."""
        raise NotImplementedError

    def gist(self) -> Hashable:
        """What is left without its figures. Statements that share it are `gathered`."""
        fields = (getattr(self, name) for name in self.__struct_fields__ if name != "parts")
        return type(self), *(f for f in fields if isinstance(f, bool) or not isinstance(f, Number))

    def about(self, part: Any) -> Self:
        """The same of one finding. None, the one part of a single label, goes unnamed."""
        return self if part is None else msgspec.structs.replace(self, parts=(part,))

    def __str__(self) -> str:
        if not self.parts:
            return self.words()
        first, *others = map(str, self.parts)
        return f"{first}: {self.words()}" + (f" Likewise for {listed(others)}." if others else "")


class Text(Statement, frozen=True):
    """A sentence that comes in words: from a stored file, a plugin, or a warning."""

    text: str

    def words(self) -> str:
        return self.text


def gathered(statements: Iterable[Statement]) -> list[Statement]:
    """Say once what several findings share."""
    merged: dict[Hashable, Statement] = {}
    for each in statements:
        key = each.gist() if each.parts else each.words()
        first = merged.get(key, each)
        parts = tuple(dict.fromkeys([*first.parts, *each.parts]))
        merged[key] = msgspec.structs.replace(first, parts=parts)
    return list(merged.values())


def in_words(statements: Iterable[Statement]) -> list[str]:
    """The sentences, each of them once."""
    return list(dict.fromkeys(map(str, statements)))


def listed(words: Iterable[object]) -> str:
    """Join as in “a, b and c”."""
    *first, last = list(map(str, words)) or [""]
    return f"{', '.join(first)} and {last}" if first else last
