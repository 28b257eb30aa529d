"""Wraps a network that is already trained as a fitted scikit-learn classifier."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from fairreg.data.containers import check_aligned
from fairreg.data.groups import Floats, check_length
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.items import Items
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import MultiLabel, SingleLabel, Target, Threshold
from fairreg.data.thresholds import AUTO, ThresholdRule, ThresholdRules
from fairreg.data.unreadable import listing_unreadable
from fairreg.encoders import depth
from fairreg.encoders.wrapped import apply_transform
from fairreg.errors import InputError, preview, unknown_name
from fairreg.interop.module_outputs import Scale, class_outputs, scale_of
from fairreg.methods.scoring import ClassifierMixin
from fairreg.training.operating_point import MOST_PROBABLE, is_automatic, parse_rules

# A softmax in bfloat16 misses a total of 1 by up to this much.
SUM_TOLERANCE = 0.02


@dataclass(eq=False, repr=False)
class TrainedModule(ClassifierMixin, BaseEstimator):
    """What `from_module` returns. Fitting sets the threshold, and leaves the network as it is."""

    module: nn.Module
    preprocess: Callable[[Any], Tensor] | None
    classes: Sequence[Any]
    outputs: str
    threshold: Any
    batch_size: int
    pixel_range: Sequence[float] | None = None
    findings: Sequence[Any] | None = None
    pos_label: Any = None
    # The rules that `fit` applied, and what they gave.
    _learnt: tuple[tuple[ThresholdRule, ...], Threshold] | None = field(default=None, init=False)

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self.findings) if self.findings else np.sort(np.asarray(self.classes))

    @property
    def threshold_(self) -> Threshold:
        """A rule has a value only after `fit`. Until then, "auto" takes the most probable class."""
        rules = self._rules()
        if rules is None or rules.name == "fixed":
            return rules.value if rules else None
        if self._learnt is None or self._learnt[0] != rules.rules:
            if is_automatic(self.threshold):
                return None
            raise InputError(
                f"threshold={self.threshold!r} needs labels. Call fit(X, y) on rows that the "
                "network was not trained on, or give numbers."
            )
        return self._learnt[1]

    @property
    def threshold_origin_(self) -> str:
        rules = None if self.threshold_ is None else self._rules()
        return rules.origin("the rows given to fit") if rules else MOST_PROBABLE

    def fit(self, X: Any = None, y: Any = None, **ignored: Any) -> Self:
        """Apply the threshold's rule to these rows, which the network was not trained on."""
        rules = self._rules()
        if y is not None and rules and rules.name != "fixed":
            check_aligned(X=X, y=y)
            codes, probabilities = rules.target.encode(y, "y"), self.predict_proba(X)
            check_length("y", len(codes), len(probabilities))
            self._learnt = rules.rules, rules.choose(codes, probabilities, self._positive())
        return self

    def predict_proba(self, X: Any) -> Floats:
        """One column for each of `classes_`, which are sorted unless they are findings."""
        output, scale = self._run(X)
        if output.shape[1] not in self._widths():
            raise InputError(
                f"The module gives {output.shape[1]} outputs for {len(self.classes_)} "
                f"{'findings' if self.findings else 'classes'}. List its classes with classes=, or "
                "with findings= if several can be present at once, in the order of its outputs."
            )
        separate = self.findings or output.shape[1] == 1
        if not self._gives_probabilities(output, scale):
            output = output.sigmoid() if separate else output.softmax(dim=1)
        if self.findings:
            return output.numpy()
        if separate:
            output = torch.cat([1 - output, output], dim=1)
        elif (output.sum(1) - 1).abs().max() > SUM_TOLERANCE:
            raise InputError(
                "The module's probabilities do not add up to 1, so they are not of classes that "
                "exclude each other. Name its outputs with findings=, in place of classes=."
            )
        return output[:, torch.from_numpy(np.argsort(self.classes))].numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class or findings, at `threshold_`. Without one, the most probable."""
        target, threshold = self._target(), self.threshold_
        positive = None if threshold is None else self._positive()
        return target.decode(target.decide(self.predict_proba(X), positive, threshold))

    def _target(self) -> Target:
        return (MultiLabel if self.findings else SingleLabel)(self.classes_)

    def _widths(self) -> set[int]:
        return {1, 2} if self._target().shape == (1, 2) else {len(self.classes_)}

    def _positive(self) -> int:
        unnamed = self.pos_label is None and not self.findings
        return self._target().positive(self.classes[1] if unnamed else self.pos_label)

    def _rules(self) -> ThresholdRules | None:
        return parse_rules(self.threshold, self._target(), self.pos_label)

    def _gives_probabilities(self, output: Tensor, scale: Scale | None) -> bool:
        if not output.isfinite().all():
            raise InputError("The module gives NaN or infinite outputs. Check X and the transform.")
        if not are_probabilities(output.numpy()):
            if self.outputs == "probabilities":
                raise InputError(
                    f"outputs='probabilities', but the module gives values from {output.min():.3g} "
                    f"to {output.max():.3g}. If they are logits, pass outputs='logits'."
                )
            return False
        if scale is None and self.outputs == AUTO:
            raise InputError(
                "The module's outputs lie between 0 and 1, and its last operation does not show "
                "what they are. Pass outputs='probabilities' or outputs='logits'."
            )
        return "probabilities" in (scale, self.outputs)

    def _run(self, X: Any) -> tuple[Tensor, Scale | None]:
        inputs, outputs = as_inputs(X, keep_items=True), []
        like = next(itertools.chain(self.module.parameters(), [torch.zeros(())]))
        modes = {part: part.training for part in self.module.modules()}

        def batch(start: int, size: int) -> Tensor:
            rows = inputs.take(range(start, min(start + size, len(inputs)))).rows
            x = apply_transform(self.preprocess, rows, ranges)
            own_type = isinstance(inputs.rows, Items) and not x.is_floating_point()
            return x.to(like.device) if own_type else x.to(like)

        try:
            self.module.eval()
            with listing_unreadable(inputs), torch.no_grad():
                ranges = self._ranges(inputs)
                for start in range(0, len(inputs), self.batch_size):
                    outputs.append(self._forward(batch(start, self.batch_size)).cpu())
                output = torch.cat(outputs).double()
                in_doubt = self.outputs != "probabilities" and are_probabilities(output.numpy())
                scale = scale_of(self._forward, batch(0, 1)) if in_doubt else None
        finally:
            for part, training in modes.items():
                part.training = training
        return output, scale

    def _forward(self, x: Tensor) -> Tensor:
        return class_outputs(self.module(x), len(x), self._widths())

    def _ranges(self, inputs: Inputs) -> depth.Ranges:
        if self.pixel_range is not None:
            return {scale: list(self.pixel_range) for scale in depth.SCALES}
        rows = [] if inputs.is_table or isinstance(inputs.rows[0], Tensor) else inputs.rows
        files = (row for row in rows if not isinstance(row, np.ndarray))
        ranges: depth.Ranges = depth.learn(files)[depth.RANGES]
        for black, white in ranges.values():
            raise InputError(
                f"These images have more than 8 bits, with values from about {black:g} to "
                f"{white:g}. Say how the module's training scaled them: pixel_range=(BLACK, WHITE)."
            )
        return ranges

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)  # The network is shared, and each copy fits a threshold of its own.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = False
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = bool(self.findings)
        tags.classifier_tags.multi_class = self._target().shape[1] > 2
        return tags


def from_module(
    module: nn.Module,
    transform: Callable[[Any], Tensor] | None = None,
    *,
    classes: Sequence[Any] = (0, 1),
    outputs: str = AUTO,
    threshold: float | str | Mapping[Any, float | str] | None = AUTO,
    batch_size: int = 32,
    pixel_range: Sequence[float] | None = None,
    findings: Sequence[Any] | None = None,
    pos_label: Any = None,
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
    outputs : {"auto", "logits", "probabilities"}
        By default it is read from the module's last operation, and asked for if that does not
        show. A module that ends in a sigmoid or a softmax gives probabilities, whatever this says.
    threshold : float, str, mapping or None
        As for `Debiaser`. A rule is applied to the rows that ``fit(X, y)`` is given. Without such
        rows, ``"auto"`` takes the most probable class.
    batch_size : int
    pixel_range : (float, float), optional
        Black and white in files of more than 8 bits, such as ``(0, 4095)``.
    findings : sequence, optional
        In place of `classes`, the outputs' names if several can be present at once. A Hugging Face
        model that is marked as multi-label brings its own.
    pos_label : optional
        The class that `threshold` is for; of two `classes`, by default the second.

    Notes
    -----
    Logits of `classes` get a softmax, and those of `findings` a sigmoid each. Of a tuple or a dict,
    the tensor named ``logits`` counts, or else the only one with an output for each class.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"module must be a torch.nn.Module, not a {type(module).__name__}.")
    if outputs not in (AUTO, "logits", "probabilities"):
        raise unknown_name("value of outputs", outputs, [AUTO, "logits", "probabilities"])
    named = _findings(module, list(classes), None if findings is None else list(findings))
    if named is not None and (list(classes) != [0, 1] or len(set(named)) < max(len(named), 2)):
        raise InputError("findings= takes two or more distinct names, in place of classes=.")
    wrapped = TrainedModule(
        module, transform, list(classes), outputs, threshold, batch_size, pixel_range, named,
        pos_label,
    )  # fmt: skip
    wrapped._rules()  # A threshold that cannot apply is refused before the network runs.
    return wrapped


def _findings(module: nn.Module, classes: list[Any], given: list[Any] | None) -> list[Any] | None:
    """The findings, if there are any, held to what a Hugging Face model says of its outputs."""
    config = getattr(module, "config", None)
    kind, labels = getattr(config, "problem_type", None), getattr(config, "id2label", None) or {}
    own, listed = [labels[k] for k in sorted(labels)], given or classes
    if set(own) == set(listed) and own != listed:
        raise InputError(f"The module's outputs are {preview(own)}. List them in that order.")
    multi_label = kind == "multi_label_classification" and len(own) > 1
    if multi_label and classes == [0, 1]:
        return given or own
    if multi_label or (kind == "single_label_classification" and given):
        right = "findings" if multi_label else "classes"
        raise InputError(f"The module's problem_type is {kind!r}. Name its outputs with {right}=.")
    return given
