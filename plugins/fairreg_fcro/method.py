"""FCRO, from "On Fairness of Medical Image Classification with Multiple Sensitive Attributes via
Learning Orthogonal Representations".
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairreg import (
    BOTH_TARGETS,
    Batch,
    Debiaser,
    InputError,
    Needs,
    Recipe,
    Step,
    Strength,
    Task,
    Trainer,
    balanced,
    shuffled,
)
from fairreg.nn import AttributeHeads, UnitClassifier, default_dropout, unit_length
from fairreg.training.risks import restore_prevalence
from fairreg_fcro.loss import LAMBDA_COL, ROW_WEIGHT, FCROLoss, for_batch_size

ACCUMULATION_EPOCHS = 4
ROW_WEIGHT_AFTER_FINETUNING = 700


@dataclass(frozen=True)
class Settings:
    """The hyperparameters that a preset fills in, and their values without one."""

    lambda_col: float = LAMBDA_COL
    lambda_row: float | None = None
    live: bool = False
    end_to_end: bool = False
    noise_free: bool = True
    decisions: bool = True
    logit_scale: float = 10.0  # `load` reads it, so changing a preset's value changes saved models.
    prior_correction: bool = True


PRESETS = {
    None: Settings(),
    "paper": Settings(
        lambda_col=80.0,
        lambda_row=500.0,
        live=True,
        end_to_end=True,
        noise_free=False,
        decisions=False,
        logit_scale=1.0,
        prior_correction=False,
    ),
}
PAPER_RECIPE = Recipe(40, 128, lr=1e-4, weight_decay=4e-4, optimizer="adam", schedule="constant")


class FCROClassifier(Debiaser):
    """Keeps the representation orthogonal to one that was trained to tell the attributes.

    Parameters
    ----------
    preset : {"paper"}, optional
        ``"paper"`` is the method as published, with its optimiser settings if `finetune` is set.
        It fills in the arguments that are None, so any that you give override it.
    lambda_col : float, optional
        The weight of the column loss: by default 10, and 80 in the paper.
    lambda_row : float, optional
        The weight of the row loss, which grows with the square of the batch size. The default is
        500 for batches of 128 (700 after fine-tuning), and makes up for other sizes. The paper's
        is 500 at any size.
    rank : int or float
        The size of the sensitive subspace: a count, or a share of the energy such as 0.99.
    dim : int
        The width of both representations.
    conditional : bool
        Apply both losses within each class, on class-balanced batches, for equalised odds.
        Several findings are taken in turn, with class weights in place of balanced batches.
    accumulative : bool
        Build the subspace from the batches of the first four epochs, instead of beforehand.
    live : bool, optional
        Run the sensitive branch at every step, on the augmented image. Off by default, and on in
        the paper.
    noise_free : bool, optional
        Drop each row's product with itself from the row loss. On by default, and off in the paper.
    decisions : bool, optional
        Apply the row loss to the soft decisions as well as to the representation, which keeps it
        effective in long training. On by default, and off in the paper.
    sensitive_epochs : int, optional
        The length of the sensitive branch's training; by default `epochs`, or while fine-tuning
        without `live`, the default for frozen features.
    logit_scale : float, optional
        Multiplies the head's output: by default 10, and 1 in the paper.
    prior_correction : bool, optional
        Restore the true class shares in the scores after class-balanced batches. On by default.
        The authors do not, so their scores overstate a rare class.
    end_to_end : bool, optional
        With `finetune`, apply both losses while the backbone trains, as the paper does and as
        `live` implies. By default the backbone is fine-tuned first, and the losses then train the
        layers above it.

    Notes
    -----
    With U the top `rank` singular directions of the sensitive representation Z_A, the column loss
    is the mean over rows z of the share of z's squared length that lies in U. The row loss is the
    mean of the squared entries of the cross-product of Z_T and Z_A, each centred over the batch. In
    the conditional form, each class has its own U. The authors pair `accumulative` with
    ``rank=0.99``.

    **Where the paper and its code differ**, we follow the code, since the published weights only
    make sense with its scaling. The column loss is a mean, where equation 5 sums. The row loss
    centres over rows, where equation 7 reads as centring over features. The conditional form is in
    the authors' commands but not in the text.

    **Why the defaults differ from the paper's:**

    - `noise_free`: a row's product with itself is positive even for independent branches. Without
      it the loss can be stronger.
    - `decisions`: the row loss matches the groups' means. Given enough steps, a network meets it by
      moving a few rows far from the threshold, which bounded values prevent.
    - `logit_scale`: a head on unit-length features learns too slowly against the penalties.
    - `live`: computing Z_A once saves a forward pass at every step.
    - `end_to_end`: on a few thousand images, a backbone meets the losses on its training rows
      alone, and the gap on new rows stays. So the optimiser's settings and `selection` apply to the
      backbone's training only, and the layers above it take the settings for frozen features.
    - `prior_correction`: a threshold of 0.5 on the authors' scores is about one at the training
      prevalence on ours.

    Attribute heads are softmax, with unknown values masked. A class with fewer than two rows in a
    batch is left out of the average, where the authors' code gives NaN. Of several findings, each
    one's row loss covers only its own head's direction, so that it costs the others little, and the
    class weights are capped at 4.
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "lambda_row": (50.0, 150.0, 500.0, 1500.0),
        "lambda_col": (1.0, 10.0, 80.0),
    }
    strength_range: ClassVar[Strength | None] = Strength("lambda_row", 30.0, 3000.0)

    preset: str | None = None
    lambda_col: float | None = None
    lambda_row: float | None = None
    rank: float = 3
    dim: int = 128
    conditional: bool = True
    accumulative: bool = False
    live: bool | None = None
    noise_free: bool | None = None
    decisions: bool | None = None
    sensitive_epochs: int | None = None
    logit_scale: float | None = None
    prior_correction: bool | None = None
    end_to_end: bool | None = None

    def settings(self) -> Settings:
        """The values in force: the preset's, except where an argument is given."""
        return self.apply_preset(self.preset, PRESETS)

    @property
    def corrects_prior(self) -> bool:
        """Whether it has a use for held-out rows, on which to measure the prior correction."""
        return self.conditional and self.settings().prior_correction

    def recipe(self, task: Task) -> Recipe:
        return PAPER_RECIPE if self.preset == "paper" and task.finetuning else super().recipe(task)

    def build(self, task: Task) -> nn.Module:
        scale = self.settings().logit_scale
        model = UnitClassifier(
            task.encoder(self.dim, cautious=True), task.n_classes, scale, task.prior
        )
        # The squared singular values of the sensitive representation, for choosing `rank`.
        model.register_buffer("sensitive_energies", torch.zeros(self.dim))
        return model

    def train(self, model: Any, trainer: Trainer) -> None:
        corrects = self._balances(trainer.task) and self.corrects_prior
        if corrects:
            counts = model.offset.new_tensor(trainer.task.class_counts).clamp(min=1)
            model.offset.copy_((counts / trainer.task.n_rows).log())
        self._train_branches(model, trainer)
        if corrects:  # That offset is exact only for a model that fits its batches' true odds.
            restore_prevalence(model, model.offset, trainer)

    def _train_branches(self, model: Any, trainer: Trainer) -> None:
        task, settings = trainer.task, self.settings()
        if task.finetuning and settings.live and self.end_to_end is False:
            raise InputError(
                "end_to_end=False trains on stored features, but the live sensitive branch needs "
                "images. Pass live=False too."
            )
        # On frozen features it learns the attributes better than in a short fine-tuning.
        cheap = task.finetuning and not settings.live
        branch_trainer = trainer.on_frozen_features() if cheap else trainer
        branch = self._train_sensitive_branch(branch_trainer)
        stored = branch_trainer.collect(lambda batch: branch(batch.x))
        model.sensitive_energies.copy_(torch.linalg.svdvals((stored.T @ stored).cpu()))

        def sensitive(batch: Batch) -> Tensor:
            with torch.no_grad():
                return branch(batch.x) if settings.live else stored[batch.index]

        if not cheap or settings.end_to_end:
            return self._train_target(model, model.encoder, sensitive, stored, trainer, ROW_WEIGHT)
        # A backbone can meet the losses on its training rows alone, and leave the gap as it was.
        super().train(model, trainer)
        backbone, *top = model.encoder
        encoder = nn.Sequential(nn.Dropout(default_dropout(backbone.dim, task.n_rows)), *top)
        with trainer.above(backbone):
            weight = ROW_WEIGHT_AFTER_FINETUNING
            return self._train_target(model, encoder, sensitive, stored, trainer, weight)

    def _train_target(
        self,
        model: Any,
        encoder: nn.Module,
        sensitive_of: Callable[[Batch], Tensor],
        stored: Tensor,
        trainer: Trainer,
        row_weight: float,
    ) -> None:
        """Train `encoder`, which ends in the model's representation, and the model's head."""
        task, settings = trainer.task, self.settings()
        lambda_row = settings.lambda_row
        if lambda_row is None:
            lambda_row = for_batch_size(row_weight, min(trainer.recipe.batch_size, task.n_rows))
        fairness = FCROLoss(
            self.rank,
            lambda_col=settings.lambda_col,
            lambda_row=lambda_row,
            noise_free=settings.noise_free,
            conditional=self.conditional,
            normalize=False,  # Both branches end in that.
            validate=False,
        ).fit(stored, trainer.y)
        if self.accumulative:
            fairness.bases.zero_()

        def loss(batch: Batch) -> Tensor:
            sensitive = sensitive_of(batch)
            if self.accumulative and trainer.epoch < ACCUMULATION_EPOCHS:
                fairness.update(sensitive, batch.y)
            target = encoder(batch.x)
            logits = model.classify(target)
            penalty: Tensor = fairness(
                target,
                sensitive,
                batch.y,
                logits=logits if settings.decisions else None,
                head=model.head.weight if task.findings else None,
                sample_weight=batch.weight,
            )
            # Class-balanced batches have an even prior; the deployed logits keep the true one.
            return batch.cross_entropy(logits - log_prior) + penalty

        log_prior = model.offset if self._balances(task) else 0
        sampler = balanced(trainer.y) if self._balances(task) else shuffled
        trainer.run(Step(loss, [encoder, model.head, fairness]), sampler=sampler)

    def sensitive_variance(self) -> list[float]:
        """The share of the sensitive representation that the first 1, 2, ... directions capture."""
        energies = self.model_.get_buffer("sensitive_energies")
        if not energies.any():
            raise InputError(f"{type(self).__name__} has no sensitive branch that was trained.")
        return (energies.cumsum(0) / energies.sum()).tolist()

    def _balances(self, task: Task) -> bool:
        return self.conditional and not task.findings

    def _train_sensitive_branch(self, trainer: Trainer) -> nn.Module:
        branch = unit_length(trainer.task.encoder(self.dim))
        heads = AttributeHeads(self.dim, trainer.task.n_values)
        scale = self.settings().logit_scale

        def loss(batch: Batch) -> Tensor:
            logits = heads(scale * branch(batch.x))
            return batch.attributes_cross_entropy(logits)

        trainer.run(Step(loss, [branch, heads]), epochs=self.sensitive_epochs)
        return branch
