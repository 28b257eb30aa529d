"""Wraps a network that is already trained as a fitted scikit-learn classifier."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from torch import Tensor, nn

from fairreg.encoders.wrapped import apply_transform
from fairreg.errors import InputError, unknown_name
from fairreg.groups import Floats
from fairreg.inputs import as_inputs


class TrainedModule(ClassifierMixin, BaseEstimator):
    """What `from_module` returns. Fitting and cloning leave it as it is."""

    def __init__(
        self,
        module: nn.Module,
        preprocess: Callable[[Any], Tensor] | None,
        classes: Sequence[Any],
        outputs: str,
        threshold: float | None,
        batch_size: int,
    ) -> None:
        self.module, self.preprocess = module, preprocess
        self.classes, self.outputs = classes, outputs
        self.threshold, self.batch_size = threshold, batch_size

    @property
    def classes_(self) -> NDArray[Any]:
        return np.sort(np.asarray(self.classes))

    def fit(self, X: Any = None, y: Any = None, **ignored: Any) -> Self:
        return self

    def predict_proba(self, X: Any) -> Floats:
        """One column for each of `classes_`, which is sorted as scikit-learn expects."""
        output = self._run(X)
        if output.shape[1] == 1 and len(self.classes) == 2:
            second = output.sigmoid() if self.outputs == "logits" else output
            output = torch.cat([1 - second, second], dim=1)
        elif output.shape[1] != len(self.classes):
            raise InputError(
                f"The module gives {output.shape[1]} outputs for {len(self.classes)} classes. "
                "List its classes with classes=, in the order of its outputs."
            )
        elif self.outputs == "logits":
            output = output.softmax(dim=1)
        return output[:, torch.from_numpy(np.argsort(self.classes))].numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        probabilities = self.predict_proba(X)
        if self.threshold is None:
            return np.asarray(self.classes_[probabilities.argmax(axis=1)])
        second = probabilities[:, self.classes_.tolist().index(self.classes[1])]
        decided: NDArray[Any] = np.where(second >= self.threshold, self.classes[1], self.classes[0])
        return decided

    def _run(self, X: Any) -> Tensor:
        inputs, outputs = as_inputs(X), []
        like = next(itertools.chain(self.module.parameters(), [torch.zeros(())]))
        modes = {part: part.training for part in self.module.modules()}
        try:
            self.module.eval()
            for start in range(0, len(inputs), self.batch_size):
                rows = inputs.take(range(start, min(start + self.batch_size, len(inputs)))).rows
                with torch.no_grad():
                    output = self.module(apply_transform(self.preprocess, rows).to(like))
                outputs.append(getattr(output, "logits", output).reshape(len(rows), -1).cpu())
        finally:
            for part, training in modes.items():
                part.training = training
        return torch.cat(outputs).double()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self


def from_module(
    module: nn.Module,
    transform: Callable[[Any], Tensor] | None = None,
    *,
    classes: Sequence[Any] = (0, 1),
    outputs: str = "logits",
    threshold: float | None = None,
    batch_size: int = 32,
) -> TrainedModule:
    """Wrap a trained network as a fitted classifier, for scorers, audits and post-processors.

    Parameters
    ----------
    module : torch.nn.Module
        It stays on its device, and in its mode.
    transform : callable, optional
        From one row to a tensor, as for `ModuleEncoder`.
    classes : sequence
        In the order of the outputs. A single output belongs to the second of two.
    outputs : {"logits", "probabilities"}
    threshold : float, optional
        On the probability of the second of two classes. By default the most probable one wins.
    batch_size : int
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"module must be a torch.nn.Module, not a {type(module).__name__}.")
    if outputs not in ("logits", "probabilities"):
        raise unknown_name("value of outputs", outputs, ["logits", "probabilities"])
    if threshold is not None and len(classes) != 2:
        raise InputError(f"threshold applies to two classes, and there are {len(classes)}.")
    return TrainedModule(module, transform, list(classes), outputs, threshold, batch_size)
