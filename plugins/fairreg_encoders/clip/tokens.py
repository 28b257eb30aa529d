"""Fits prompts and notes into a text tower, for any tokenizer that pads on the right."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairreg import InputError

Tokenize = Callable[[Sequence[str]], Tensor]
PLACEHOLDER = "X"


class PromptTokens(NamedTuple):
    """One row of ids for each class.

    The context's `n_ctx` positions begin at `start`. The first `n_random` hold a placeholder, and
    the rest hold the phrase.
    """

    ids: Tensor
    start: int
    n_ctx: int
    n_random: int


def lay_out(
    tokenize: Tokenize, class_names: Sequence[str], n_ctx: int, phrase: str
) -> PromptTokens:
    """Write [start tokens, context, class name, ".", end tokens, padding].

    Positions are measured, since tokenizers differ: SigLIP's has no start token and pads with its
    end token, CLIPS's ends in a class token, and a word may take several tokens.
    """
    blank, placeholder = tokenize(["", PLACEHOLDER])
    start = _position_after(tokenize, "")
    # A word before the phrase gives it the tokens that it has in the middle of a sentence.
    lead = "" if _position_after(tokenize, phrase) - start >= n_ctx else PLACEHOLDER
    first = _position_after(tokenize, lead)
    n_random = max(0, n_ctx - (_position_after(tokenize, f"{lead} {phrase}") - first))
    # A text as long as this may have been cut short.
    full = _length(tokenize([f"{PLACEHOLDER} " * len(blank)])[0], blank)
    rows = []
    for ids in tokenize([" ".join(f"{lead} {phrase} {name}.".split()) for name in class_names]):
        length = _length(ids, blank)
        text = torch.cat([ids[:start], placeholder[start].repeat(n_random), ids[first:length]])
        if max(length, len(text)) >= full:
            raise InputError(
                f"n_ctx={n_ctx} and the class names overflow the text tower's {len(blank)} "
                "positions. Lower n_ctx, or shorten class_names."
            )
        rows.append(torch.cat([text, blank[len(text) :]]))
    return PromptTokens(torch.stack(rows), start, n_ctx, n_random)


def lay_out_unmeasured(
    tokenize: Tokenize, class_names: Sequence[str], n_ctx: int, phrase: str
) -> PromptTokens:
    """The layout for CLIP's own tokenizer: one start token, and one for each placeholder."""
    blank, written = tokenize(["", phrase])
    n_random = max(0, n_ctx - int((written != blank[-1]).sum() - (blank != blank[-1]).sum()))
    context = " ".join([PLACEHOLDER] * n_random + phrase.split())
    ids = tokenize([f"{context} {name}." for name in class_names])
    return PromptTokens(ids, 1, n_ctx, n_random)


def fill_the_tower(tokenize: Tokenize, texts: Sequence[str]) -> list[bool]:
    """Whether one more word would be lost. Tokenizers do not say when they truncate."""
    longer = tokenize([f"{text} {PLACEHOLDER}" for text in texts])
    full: list[bool] = (tokenize(texts) == longer).all(dim=1).tolist()
    return full


def split(tokenize: Tokenize, texts: Sequence[str]) -> list[list[str]]:
    """Halve each text until its passages fit."""
    distinct = list(dict.fromkeys(texts))
    full = fill_the_tower(tokenize, distinct) if distinct else []
    long = [text for text, fills in zip(distinct, full, strict=True) if fills and len(text) > 1]
    parts = split(tokenize, [half for text in long for half in _halves(text)]) if long else []
    passages = {text: parts[2 * k] + parts[2 * k + 1] for k, text in enumerate(long)}
    return [passages.get(text, [text]) for text in texts]


def _halves(text: str) -> tuple[str, str]:
    words = text.split()
    if len(words) < 2:  # Not every language writes spaces.
        return text[: len(text) // 2], text[len(text) // 2 :]
    return " ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])


def _position_after(tokenize: Tokenize, text: str) -> int:
    """Where the next word would go. For a text that leaves no room, the row's length."""
    alone, longer = tokenize([text.strip(), f"{text} {PLACEHOLDER}".strip()])
    return int((alone == longer).cumprod(0).sum())


def _length(ids: Tensor, blank: Tensor) -> int:
    """How many ids come before those that the empty text ends in too."""
    return len(ids) - int((ids == blank).flip(0).cumprod(0).sum())
