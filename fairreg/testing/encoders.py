"""What every encoder must do."""

import json
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import clone

from fairreg.data.inputs import as_inputs
from fairreg.encoders.base import Encoder, checksum, make_encoder, resolve_encoder
from fairreg.methods.debiaser import Debiaser
from fairreg.needs import Needs
from fairreg.nn.runtime import seeded
from fairreg.testing.running import reloaded, require, require_close, run_checks, sample


def check_encoder(encoder: Any, X: Any = None, *, skip: Iterable[str] = ()) -> None:
    """Check an encoder.

    Parameters
    ----------
    encoder : Encoder, its class, or a name such as ``"timm:resnet18.a1_in1k"``
    X : optional
        Eight or more rows that it takes. By default, a generated table or generated images.
    skip : list of str
        Checks that cannot apply: ``plain_state``, ``rows_apart``, ``augmentation``, ``width``,
        ``fresh_modules``, ``fingerprint`` or ``saving``.
    """
    made = make_encoder(encoder) if isinstance(encoder, str | Encoder) else encoder()
    if X is None:
        X = sample("table" if made.accepts_kind("table") else "images")[0][:8]
        X = np.repeat(X[:, None], 5, axis=1) if made.takes == "volumes" else X
    with seeded(0), torch.no_grad():
        subject = _Subject(made, X)
    with seeded(0):
        run_checks(CHECKS, subject, skip)


class _Subject:
    def __init__(self, given: Encoder, X: Any) -> None:
        self.given, self.inputs = given, as_inputs(X)
        self.encoder = resolve_encoder(given, self.inputs.kind, Needs())
        self.unprepared = clone(self.encoder)
        self.rows = self.inputs.take(range(len(self.inputs))).rows
        self.encoder.state = self.encoder.prepare(self.rows)

    def __str__(self) -> str:
        return type(self.given).__name__

    def tensor(self) -> torch.Tensor:
        return self.encoder.transform(self.rows, False)


def plain_state(subject: _Subject) -> None:
    restored = clone(subject.unprepared)
    restored.state = json.loads(json.dumps(subject.encoder.state))
    found = restored.transform(subject.rows, False)
    require_close(found, subject.tensor(), "transform relies on more than what prepare returned")


def rows_apart(subject: _Subject) -> None:
    alone = subject.encoder.transform(subject.inputs.take([3]).rows, False)
    require_close(alone, subject.tensor()[3:4], "transform depends on the other rows, or is random")


def augmentation(subject: _Subject) -> None:
    views = []
    for _ in range(2):
        with seeded(1):
            views.append(subject.encoder.transform(subject.rows, True))
    require(views[0].shape == subject.tensor().shape, "augmentation changes the shape")
    require_close(views[0], views[1], "augmentation must draw from torch's generator")


def width(subject: _Subject) -> None:
    module = subject.encoder.module().eval()
    expected = (len(subject.rows), getattr(module, "dim", getattr(subject.encoder, "dim", None)))
    found = tuple(module(subject.tensor()).shape)
    require(found == expected, f"the module gives {found}, where its dim promises {expected}")


def fresh_modules(subject: _Subject) -> None:
    first, second = subject.encoder.module(), subject.encoder.module()
    require(set(first.parameters()).isdisjoint(second.parameters()), "module() shares parameters")


def fingerprint(subject: _Subject) -> None:
    encoder = subject.encoder
    if encoder.fingerprint is not None:
        require(encoder.fingerprint == clone(encoder).fingerprint, "the fingerprint varies")
        same = checksum(encoder.module()) == checksum(encoder.module())
        require(same, "it has a fingerprint, but its module starts from random weights")


class _Plain(Debiaser):
    needs: ClassVar[Needs] = Needs(attributes=False)


def saving(subject: _Subject) -> None:
    X, y = subject.inputs, np.arange(len(subject.inputs)) % 2
    fitted = _Plain(encoder=subject.given, epochs=1, random_state=0).fit(X, y)
    found = reloaded(fitted).predict_proba(X)
    require_close(found, fitted.predict_proba(X), "a loaded model predicts otherwise")


CHECKS = (plain_state, rows_apart, augmentation, width, fresh_modules, fingerprint, saving)
