"""Takes a method from checked rows to a trained model."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Protocol

import numpy as np
from sklearn.utils import check_random_state
from torch import nn

from fairreg._utils.digests import digest
from fairreg._utils.files import check_writable
from fairreg.data.inputs import Inputs
from fairreg.data.rows import Rows
from fairreg.data.targets import Threshold
from fairreg.data.unreadable import listing_unreadable
from fairreg.encoders.base import Encoder, describe_encoder, resolve_encoder
from fairreg.errors import FairregWarning, InputError
from fairreg.metrics.selection import SelectionRule
from fairreg.needs import Needs
from fairreg.nn import distributed
from fairreg.nn.runtime import Runtime, choose_runtime, reseed, seeded
from fairreg.stats.shift import FeatureSummary
from fairreg.training import preparation
from fairreg.training.checkpoints import Checkpoints
from fairreg.training.feeds import make_feed, project
from fairreg.training.identity import data_identity, fit_identity, method_identity
from fairreg.training.operating_point import plan_threshold, settle_threshold
from fairreg.training.recipe import Recipe
from fairreg.training.risks import share_for_correction
from fairreg.training.summary import summarise_embedding, summarise_inputs
from fairreg.training.task import Task
from fairreg.training.trainer import Trainer
from fairreg.training.validation import History, Validator, split_validation

RECIPE_PARAMETERS = ("epochs", "batch_size", "lr", "weight_decay", "optimizer", "schedule")


class Trainable(Protocol):
    """What a fit asks of a method, besides its `RECIPE_PARAMETERS`. `Debiaser` documents it."""

    needs: ClassVar[Needs]
    encoder: str | Encoder
    finetune: bool | str
    views: int | str | None
    batch_size: int | None
    selection: str | None
    threshold: float | str | Mapping[Any, float | str] | None
    pos_label: Any
    device: str
    precision: str
    checkpoint: str | os.PathLike[str] | None
    verbose: bool
    random_state: int | None

    def recipe(self, task: Task) -> Recipe: ...

    def build(self, task: Task) -> nn.Module: ...

    def train(self, model: Any, trainer: Trainer) -> None: ...


@dataclass(frozen=True)
class Fitted:
    """What a fit leaves behind."""

    model: nn.Module
    task: Task
    recipe: Recipe
    threshold: Threshold
    history: History
    origin: str  # Of the threshold.
    summary: FeatureSummary | None


def fit_model(method: Trainable, rows: Rows, validation: Any) -> Fitted:
    """Prepare the encoder, build the model, and let the method train it."""
    name = type(method).__name__
    selection = _selection_rule(method, validation)
    if not rows.weights.all():
        rows = replace(rows.take(np.flatnonzero(rows.weights)), remarks=rows.remarks)
    plan = plan_threshold(method.threshold, method.pos_label, rows, validation)
    last_blocks = preparation.check_finetune(method.finetune)
    rows = replace(rows, text=rows.text if method.needs.text else None)
    if method.needs.attributes and rows.attributes is None:
        raise InputError(
            f"{name} got no sensitive_features, so it would be a plain model under another name. "
            "Pass them to fit, or use ERMClassifier. Inside a Pipeline or a search, pass them "
            "with sklearn.set_config(enable_metadata_routing=True)."
        )
    if method.checkpoint is not None:
        check_writable(method.checkpoint, folder=True)
    images = not rows.inputs.is_table
    runtime = choose_runtime(
        method.device, method.precision, images=images, verbose=method.verbose, shared=True
    )
    verbose = runtime.verbose and distributed.is_leader()
    runtime = replace(runtime, verbose=verbose, batch_size=method.batch_size)
    seed = draw_seed(method.random_state, None if method.checkpoint is None else digest(rows.y))
    seed = distributed.agree(seed) if runtime.shared else seed
    unseen = share_for_correction(method, rows) if plan.validation is None else plan.validation
    with listing_unreadable(rows.inputs):
        rows, held = split_validation(rows, unseen, seed)
    remarks = list(rows.remarks)
    if plan.rules and held:
        remarks += plan.rules.doubts(held.y, plan.positive)
        plan.rules.choose(held.y, held.target.certain(held.y), plan.positive)  # To fail early.
    for remark in remarks:
        warnings.warn(remark, FairregWarning, stacklevel=3)
    if selection and held:
        selection.check(held.target, held.y, held.attributes)

    parts = [part.inputs for part in (rows, held) if part]
    with listing_unreadable(*parts), seeded(seed, runtime.device):
        encoder = _prepare_encoder(method, rows.inputs)
        pretrained = encoder.fingerprint is not None
        frozen = pretrained and not (method.finetune or method.needs.pixels)
        views = preparation.check_views(method.views, finetuning=pretrained and not frozen)
        text = preparation.embed_text(rows, encoder, runtime)
        feed = make_feed(encoder, rows.inputs, runtime, frozen=frozen, views=views)
        narrows = getattr(method, "takes_components", True)
        projection = preparation.learn_projection(encoder, feed, frozen=frozen) if narrows else None
        summary = summarise_inputs(feed, rows.patients, frozen=frozen)
        feed = project(feed, projection)
        task = preparation.describe_task(rows, encoder, feed, text, frozen=frozen)
        task = replace(task, last_blocks=last_blocks, projection=projection)
        if projection and getattr(method, "takes_steps", True):  # It sets the learning rate.
            task = replace(task, predictability=preparation.predictability(feed, rows))
        given = {p: getattr(method, p) for p in RECIPE_PARAMETERS if getattr(method, p) is not None}
        recipe = method.recipe(task).overridden(given)
        validator = None
        if held is not None:
            held_feed = preparation.feed_like(task, held.inputs, runtime, name)
            each_epoch = validation is not None
            validator = Validator(held, held_feed, recipe.batch_size, plan, selection, each_epoch)
        checkpoints = None
        if method.checkpoint is not None:
            trained_on, held_out = (part and data_identity(part, encoder) for part in (rows, held))
            key = fit_identity(method_identity(method), str(trained_on), held_out, seed)
            checkpoints = Checkpoints(method.checkpoint, key)

        reseed(seed, runtime.device)  # Loading a backbone draws numbers, and happens only once.
        kept = task.without_lone_diagnoses(rows)
        model = method.build(kept).eval()
        with placed(model, task, runtime):
            trainer = Trainer(model, task, rows, feed, text, recipe, seed, validator, checkpoints)
            method.train(model, trainer)
            cut = plan.rules.value if plan.rules else None
            if validator and plan.rules and plan.rules.name != "fixed":
                probabilities = validator.probabilities(model.eval())
                cut = plan.rules.choose(validator.rows.y, probabilities, plan.positive)
                cut = settle_threshold(cut, plan, rows, probabilities)
            if task.vector_dim is None:
                summary = summarise_embedding(model.eval(), validator)
    if checkpoints:
        checkpoints.clear()
    return Fitted(model.eval(), kept, recipe, cut, trainer.history, plan.origin, summary)


@contextlib.contextmanager
def placed(model: nn.Module, task: Task, runtime: Runtime) -> Iterator[None]:
    """Lend a model to the device. At rest it is on the CPU, so it pickles for any machine."""
    try:
        with runtime.active():
            model.to(runtime.device)
            yield
    finally:
        model.cpu()
        if task.frozen and runtime.device.type != "cpu":
            task.source.backbone().cpu()


def draw_seed(random_state: Any, resumable: str | None = None) -> int:
    """An integer seed, without touching NumPy's global generator. `resumable` is a digest."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None:
        # A fit that may resume has to draw the same seed again.
        return int(resumable[:8], 16) if resumable else int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def _prepare_encoder(method: Trainable, inputs: Inputs) -> Encoder:
    needs = replace(method.needs, pixels=method.needs.pixels or bool(method.finetune))
    encoder = resolve_encoder(method.encoder, inputs.kind, needs)
    if method.needs.clip and encoder.as_vision_language() is None:
        raise InputError(
            f"{type(method).__name__} needs images and a CLIP encoder, such as "
            f"encoder='clip:ViT-B-16-quickgelu/openai', with its last block, but got "
            f"{describe_encoder(encoder)}."
        )
    encoder.state = encoder.prepare(inputs.rows)
    return encoder


def _selection_rule(method: Trainable, validation: Any) -> SelectionRule | None:
    if method.selection is None:
        return None
    rule = SelectionRule.parse(method.selection)
    if validation is None:
        raise InputError("selection chooses an epoch on held-out rows. Pass validation= to fit.")
    if rule.name != "auc" and isinstance(validation, tuple | list) and len(validation) < 3:
        raise InputError(f"selection={method.selection!r} needs validation=(X, y, S).")
    return rule
