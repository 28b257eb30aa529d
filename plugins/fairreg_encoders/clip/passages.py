"""Splits texts that a tokenizer would cut short."""

from collections.abc import Sequence

from fairreg_encoders.clip.prompt_tokens import PLACEHOLDER, Tokenize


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
