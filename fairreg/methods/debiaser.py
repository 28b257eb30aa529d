"""The Debiaser interface: a method's class is its scikit-learn estimator."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from fairreg._utils.hyperparameters import Hyperparameters
from fairreg.data.containers import check_aligned
from fairreg.data.groups import Floats
from fairreg.data.inputs import as_inputs
from fairreg.data.rows import check_rows
from fairreg.data.targets import Threshold
from fairreg.data.thresholds import AUTO
from fairreg.data.unreadable import listing_unreadable
from fairreg.encoders.base import Encoder
from fairreg.encoders.wrapped import ModuleEncoder
from fairreg.errors import InputError
from fairreg.methods import storage
from fairreg.methods.adapters import check_target
from fairreg.methods.scoring import ClassifierMixin
from fairreg.needs import SINGLE_LABEL, Needs, Strength
from fairreg.nn.layers import Classifier, UnitClassifier
from fairreg.nn.runtime import choose_runtime
from fairreg.nn.settings import default_settings
from fairreg.training import reuse
from fairreg.training.batch import Batch
from fairreg.training.feeds import Feed, VectorFeed, infer, project
from fairreg.training.fitting import Fitted, fit_model, placed
from fairreg.training.operating_point import thresholded_class
from fairreg.training.preparation import unprojected_feed
from fairreg.training.recipe import Recipe, default_recipe
from fairreg.training.steps import Step
from fairreg.training.task import Task
from fairreg.training.trainer import Trainer

Settings = TypeVar("Settings")
TWO_STAGES = (Classifier, UnitClassifier)  # Their logits are a head on `embed`, and no more.
_being_fitted: ContextVar[object] = ContextVar("being_fitted", default=None)


class Debiaser(ClassifierMixin, Hyperparameters):
    """The base of every method. A subclass overrides `loss`, `build` or `train`.

    Override `loss` if one loss trains the whole model, `build` if the deployed module differs,
    `train` for several steps or stages, and `recipe` for other optimiser settings. Set ``needs`` if
    it ignores the attributes, needs CLIP, pixels or notes, or takes several findings, and
    ``search_space`` and ``strength_range`` if it should be tuned. `fairreg.nn` has the bundled
    methods' layers.

    Parameters
    ----------
    encoder : str or Encoder
        A registry name such as ``"timm:resnet18.a1_in1k"``, or an instance.
    finetune : bool or str
        Train a pretrained backbone, instead of caching its features. ``"last:2"`` trains only its
        last two blocks.
    views : int or "fresh", optional
        How many views of each image to cache; the first is plain and the rest augmented.
        ``"fresh"`` augments anew at each step, and is the default when a pretrained network is
        given pixels. Otherwise the default is 1.
    epochs, batch_size, lr, weight_decay : optional
        By default the method's `recipe`, which adapts to the encoder and the number of rows.
        `lr` and `weight_decay` may be multiples of that default, such as ``"0.3x"``. A `batch_size`
        that you give also bounds the batches of a frozen backbone and of prediction.
    optimizer : {"adamw", "adam", "sgd"}, optional
    schedule : {"cosine", "constant"}, optional
    selection : str, optional
        The rule that chooses an epoch on ``validation=``: ``"auc"``, ``"worst-group-auc"``,
        ``"gap:0.02"``, ``"top-five"``, or a metric's name, as in ``"dpd:0.02"``. By default the
        last epoch is kept.
    threshold : float, str, mapping or None
        For the positive class: a number, ``"prevalence"`` or ``"sensitivity:0.9"``. A rule is
        applied to the validation rows; without any, a fifth of the patients is held out. For
        several findings, a rule is applied to each, and a mapping gives each its own. ``"auto"``
        is the prevalence rule wherever that needs and can have held-out patients. None takes the
        most probable class, which on a rare outcome flags hardly anyone.
    pos_label : optional
        The class that `threshold` is for, unless the labels are 0 and 1 or booleans. Of more than
        two classes, a row that is not flagged gets the most probable of the others.
    device : str
        ``"auto"`` takes CUDA, then MPS, then the CPU.
    precision : {"auto", "float32", "bfloat16", "float16", "int8"}
        Of image and text networks. ``"auto"`` is mixed where the hardware gains from it.
        ``"int8"`` runs a frozen transformer on a CPU under onnxruntime, with 8-bit matrix products.
        It needs the extra ``onnx``, and converts the backbone once, into the feature cache.
    checkpoint : str, optional
        A folder for the fit's progress. The same call resumes from its last finished epoch.
    verbose : bool
        Show a progress bar on long work in a terminal.
    random_state : int, optional
        Fixes the result.

    Attributes
    ----------
    needs : Needs
        What the method asks of the data and the encoder.
    search_space : mapping
        The values that `compare` tries for each hyperparameter.
    strength_range : Strength or None
        The hyperparameter that `FairSearch` follows. Without one, it draws from `search_space`.
    classes_ : ndarray
        The classes, or the findings.
    model_ : torch.nn.Module
    task_ : Task
    recipe_ : Recipe
    threshold_ : float, ndarray or None
        For several findings, one for each.
    threshold_origin_ : str
        Where it came from.
    history_ : DataFrame
        The loss of each epoch, and its validation scores.
    feature_summary_ : FeatureSummary or None
        Averages of the training features, for `check_shift`.

    Notes
    -----
    **Thresholds.** ``"auto"`` applies the prevalence rule to two classes, to each finding, or to
    the `pos_label` among many classes. It takes the most probable class where there are many
    classes and no `pos_label`. It also does so with unequal ``sample_weight``, since weights say
    what errors cost and Fairlearn's reductions rely on that; for a survey's weights, name a rule.

    A rule is never applied to training rows, whose scores are more extreme than new ones. It is
    refused with fewer than 5 patients of a class, and a sensitivity that rests on too few cases to
    be within 0.1 gives a warning. With so few patients, with under 100 rows or 25 patients in all,
    or at a prevalence from 45% to 55%, ``"auto"`` holds nobody out and flags a risk at or above the
    prevalence. On a rare outcome, that flags more than the rule would. If no held-out row has one
    of several findings, the prevalence rule flags only scores above all of theirs, and a
    sensitivity rule is refused.

    **Checkpoints.** A fit resumes only if these are the same, and so it is for a study's trials:

    - The encoder: its weights, layers, preprocessing, and output on a made-up input, to three
      digits. The feature cache goes by these too.
    - The content of the rows, the held-out rows, the settings and the seed.
    - The source of fairreg and of your own modules, functions and classes, with the values that
      they read.
    - The versions of NumPy, SciPy, scikit-learn and torch. A library that states no version counts
      by its files.

    A data file that a method reads for itself is not covered, nor is a library's object other than
    an array or a table, nor a global list or dict that a loss reads. Make such values
    hyperparameters. A finished fit removes its checkpoints, and the epochs of a damaged one are run
    again.
    """

    needs: ClassVar[Needs] = Needs()
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "lr": ("0.3x", "1x", "3x"),
        "weight_decay": ("0.1x", "1x", "3x"),
    }
    strength_range: ClassVar[Strength | None] = None
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    encoder: str | Encoder = "auto"
    finetune: bool | str = False
    views: int | str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | str | None = None
    weight_decay: float | str | None = None
    optimizer: str | None = None
    schedule: str | None = None
    selection: str | None = None
    threshold: float | str | Mapping[Any, float | str] | None = AUTO
    pos_label: Any = None
    device: str = "auto"
    precision: str = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    verbose: bool = True
    random_state: int | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # New training code was written for one class a row, unless it says otherwise itself.
        if "needs" not in vars(cls) and vars(cls).keys() & {"build", "loss", "train"}:
            cls.needs = dataclasses.replace(cls.needs, targets=(SINGLE_LABEL,))

    def build(self, task: Task) -> nn.Module:
        """Make the deployed module, from inputs to logits. `load` calls it again.

        So keep what prediction needs in parameters or buffers. ``task.encoder()`` makes a fresh
        network each time.
        """
        return Classifier(task.encoder(), task.n_classes, task.prior)

    def loss(self, model: Any, batch: Batch) -> Tensor:
        """The loss on one batch: by default, weighted cross-entropy.

        A method that has its own `train` and no `loss` may call this during its fit, for the task's
        term. Any other call is refused, since the result would not be that method's objective.
        """
        self._refuse_partial_loss()
        return batch.cross_entropy(model(batch.x))

    def train(self, model: Any, trainer: Trainer) -> None:
        """Train the model: by default, one run of `loss`."""
        trainer.run(Step(lambda batch: self.loss(model, batch), model))

    def recipe(self, task: Task) -> Recipe:
        """The optimiser settings that apply where the user gives none."""
        return default_recipe(task)

    def apply_preset(self, preset: str | None, presets: Mapping[str | None, Settings]) -> Settings:
        """``presets[preset]``, overridden by each hyperparameter that is not None.

        A preset is a dataclass whose fields are named after hyperparameters.
        """
        if preset not in list(presets):
            raise InputError(f"preset must be {' or '.join(map(repr, presets))}, not {preset!r}.")
        chosen: Any = presets[preset]
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(chosen)}
        settings: Settings = dataclasses.replace(
            chosen, **{name: value for name, value in given.items() if value is not None}
        )
        return settings

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        text: Any = None,
        patients: Any = None,
        validation: Any = None,
    ) -> Self:
        """Train the classifier. Rows align by position.

        Parameters
        ----------
        X : matrix, DataFrame, paths of images or volumes, array, PIL images or torch Dataset
        y : array-like of shape (n,) or (n, findings)
            Two or more classes, of any type; or for each finding 1, 0, or missing for unknown.
        sensitive_features : array-like of shape (n,) or (n, m), DataFrame or dict
            Up to 50 values for each attribute; some may be missing.
        sample_weight : array-like of shape (n,), optional
        text : array-like of str, optional
            Clinical notes, for the methods that use them in training.
        patients : array-like, optional
            Ids that keep a patient's rows on one side of any split.
        validation : float or tuple, optional
            A share of the rows to hold out, ``(X, y)`` or ``(X, y, S)``.

        Notes
        -----
        The validation rows are scored after each epoch, into `history_`. Copies of one input stay
        on one side of the split, and rows that ``validation=(X, y)`` shares with `X` give a
        warning. Patient ids among the columns of `X` or in its index are used without being named;
        ``patients=range(len(X))`` says that each row is another patient.

        `sample_weight` weighs every loss, and rows of weight 0 are dropped. Weights are not the
        same as repeated rows, which would change the batches. That is the one check of
        scikit-learn's that is expected to fail.

        An unknown label of a finding is masked in the losses. Each finding's output starts at its
        prevalence, so that a short fit does not spend its steps on learning that most are rare. A
        term that conditions on the class does so on each finding in turn, and is averaged.

        A fit leaves the global random state as it was.
        """
        self._check_hyperparameters()
        check_aligned(
            X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight,
            text=text, patients=patients,
        )  # fmt: skip
        if y is not None:
            X = as_inputs(X, keep_items=isinstance(self.encoder, ModuleEncoder))
        rows = check_rows(X, y, sensitive_features, sample_weight, patients, text)
        check_target(self, rows.target)
        token = _being_fitted.set(self)
        try:
            with default_settings():
                return self._adopt(fit_model(self, rows, validation), rows.classes)
        finally:
            _being_fitted.reset(token)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class or finding in `classes_`, shaped (n, classes)."""
        logits = self._infer("forward", X)
        return self.task_.target.activate(logits)

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class or findings, at `threshold_`. Without one, the most probable."""
        return self.decide(self.predict_proba(X))

    def decide(self, probabilities: Floats) -> NDArray[Any]:
        """The classes that `predict` gives for these probabilities."""
        target = dataclasses.replace(self.task_.target, classes=self.classes_)
        positive = None if self.threshold_ is None else thresholded_class(target, self.pos_label)
        return target.decode(target.decide(probabilities, positive, self.threshold_))

    def set_threshold(self, threshold: Threshold, origin: str) -> Self:
        """Give the fitted model a threshold that was chosen elsewhere, as `origin` says."""
        check_is_fitted(self)
        self.threshold = np.asarray(threshold).tolist()
        self.threshold_, self.threshold_origin_ = threshold, origin
        return self

    def embed(self, X: Any) -> NDArray[np.float32]:
        """The representation that the classifier decides on, shaped (n, dim)."""
        check_is_fitted(self)
        if not hasattr(self.model_, "embed"):
            raise InputError(f"The module that {type(self).__name__} builds has no embed method.")
        return self._infer("embed", X).numpy()

    def input_features(self, X: Any, *, projected: bool = True) -> NDArray[np.float32]:
        """What the trained part sees: frozen features or the encoded table; of pixels, `embed`.

        Unless `projected`, wide features are not narrowed to their principal components.
        """
        check_is_fitted(self)
        if self.task_.vector_dim is None:
            return self.embed(X)
        return self._infer(None, X, projected=projected).numpy()

    def save(self, path: str | os.PathLike[str], *, embed_backbone: bool = False) -> None:
        """Write one file that `fairreg.load` opens, without pickle.

        A frozen pretrained backbone is stored by name and checksum, unless `embed_backbone`.

        A Hugging Face text tower still fetches its config on loading. Under ``torchrun``, every
        process that calls this writes the file, so it exists when the call returns.
        """
        check_is_fitted(self)
        storage.save(self, path, embed_backbone=embed_backbone)

    def _refuse_partial_loss(self) -> None:
        if _being_fitted.get() is self:
            return
        trains = next(cls for cls in type(self).__mro__ if "train" in vars(cls))
        if "loss" not in vars(trains):
            raise InputError(
                f"{type(self).__name__}.loss would be plain cross-entropy, and not that method's "
                f"objective, which is in {trains.__name__}.train. Call fit. For a training loop of "
                "your own, add fairreg.FRPLoss or fairreg.FCROLoss to your loss."
            )

    def _infer(self, method: str | None, X: Any, *, projected: bool = True) -> Tensor:
        check_is_fitted(self)
        task, images = self.task_, self.task_.kind != "table"
        runtime = choose_runtime(self.device, self.precision, images=images, verbose=self.verbose)
        runtime = dataclasses.replace(runtime, batch_size=self.batch_size)
        whole = {None: nn.Flatten(), "forward": self.model_}
        network = whole[method] if method in whole else getattr(self.model_, str(method))
        inputs = as_inputs(X, keep_items=images)
        with default_settings(), listing_unreadable(inputs), placed(self.model_, task, runtime):
            size, kept = runtime.rows_at_once(self.recipe_.batch_size), reuse.recall(self, X)
            if kept is not None and task.vector_dim is not None:
                feed: Feed = VectorFeed(kept[None], runtime)
            elif kept is not None and method == "embed":
                return kept.clone()
            else:
                feed = unprojected_feed(task, inputs, runtime, type(self).__name__)
            if isinstance(feed, VectorFeed):
                reuse.keep(self, X, feed.vectors[0])
            elif method == "forward" and reuse.is_keeping() and type(self.model_) in TWO_STAGES:
                both = infer(partial(_logits_and_embedding, self.model_), feed, size)
                reuse.keep(self, X, both[:, task.n_classes :].contiguous())
                return both[:, : task.n_classes]
            return infer(network, project(feed, task.projection if projected else None), size)

    def _adopt(self, fitted: Fitted, classes: NDArray[Any]) -> Self:
        self.classes_, self.threshold_ = classes, fitted.threshold
        self.threshold_origin_, self.feature_summary_ = fitted.origin, fitted.summary
        self.model_, self.task_, self.recipe_ = fitted.model, fitted.task, fitted.recipe
        self.history_ = pd.DataFrame(fitted.history)
        for stale in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        if fitted.task.n_columns is not None:
            self.n_features_in_ = fitted.task.n_columns
        if fitted.task.columns is not None:
            self.feature_names_in_ = np.array(fitted.task.columns, dtype=object)
        return self


def _logits_and_embedding(model: Any, x: Tensor) -> Tensor:
    embedding = model.embed(x)
    head = model.classify if type(model) is UnitClassifier else model.head
    return torch.cat([head(embedding), embedding], dim=1)
