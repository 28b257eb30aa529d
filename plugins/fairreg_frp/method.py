"""FRP, from "Hyperbolic Relational Prompts for Intersectional Fairness in Medical VLMs"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import (
    BOTH_TARGETS,
    Batch,
    InputError,
    Needs,
    PromptDebiaser,
    Recipe,
    Step,
    Strength,
    Task,
    Trainer,
)
from fairreg.nn import one_hot_attributes
from fairreg_frp.graph import Graph, Modulator, PromptSynthesis
from fairreg_frp.loss import LAMBDA_FAIR, FRPLoss
from fairreg_frp.prototypes import Prototypes
from fairreg_frp.residual import ResidualPrompts


@dataclass(frozen=True)
class Settings:
    """The hyperparameters that a preset fills in."""

    lambda_fair: float
    symmetric: bool
    conditional: bool
    memory: bool
    head_folds: int = 0


PRESETS = {
    None: Settings(lambda_fair=LAMBDA_FAIR, symmetric=False, conditional=True, memory=True),
    "paper": Settings(lambda_fair=0.1, symmetric=True, conditional=False, memory=False),
}
# A correction of frozen heads costs less AUC than the same pressure on a whole network.
PRESETS_WITH_HEADS = {**PRESETS, None: replace(PRESETS[None], lambda_fair=15.0, head_folds=5)}
MAX_AUC_LOSS = 0.01  # What the default weight may cost the heads, on their out-of-fold logits.
GRAPH_ROWS = 128  # Beside heads, the graph takes this many of a large batch's rows.


class FRPClassifier(PromptDebiaser):
    """Prompts made by a graph over each batch, trained to even out the groups' losses.

    Parameters
    ----------
    preset : {"paper"}, optional
        ``"paper"`` is the method as published. It fills in the arguments that are None, so any
        that you give override it.
    lambda_fair : float, optional
        The weight of the variance across the groups: by default 15 with heads and 5 without, and
        0.1 in the paper. Unless it is given, the correction of the heads is scaled down where it
        costs over 0.01 AUC.
    layers : int
        The number of graph layers.
    curvature : float
        The ball's c.
    dropout : float
        Inside the graph layers.
    symmetric : bool, optional
        Add the text-to-image direction to the task loss. Off by default, and on in the paper.
    graph, modulator, hyperbolic, use_text : bool
        Each switches one component off when false, for the paper's ablations.
    conditional : bool, optional
        Take the variance within each class, which aims at equalised odds. On by default, and off
        in the paper.
    memory : bool, optional
        Keep running losses and a prototype for each group, so rare groups count in every batch.
        On by default, and off in the paper.
    head_folds : int, optional
        The prompts correct this many cross-fitted heads: by default 5 on a frozen CLIP and on wide
        features. With 0, as elsewhere and in the paper, the prompts classify by themselves.
    learn_curvature : bool
        Train c, starting from `curvature`.
    curriculum : bool
        Bring the attributes in one by one, in their order, over the first half of training.

    Notes
    -----
    One step, for a batch with image features f, note features t and one-hot attributes s:

    1. The nodes z = (f, t) are placed in the Poincare ball: h = exp0(z).
    2. The structural prior is A_base = softmax(-d(h_i, h_j)), by rows.
    3. The modulator is W = sigmoid(MLP(s_i, s_j)). A_fair is the elementwise product of A_base and
       W, with its rows summing to 1.
    4. A = (1 - mu) A_base + mu A_fair, where mu is learned.
    5. Each graph layer adds exp0(Dropout(LayerNorm(Linear(A log0 H))) / sqrt(d)) to H, in the ball.
    6. P_img is a linear map of the mean image feature. P_text fuses the image and text parts of
       log0 H by attention, averages over the batch, and maps linearly.
    7. The context C_base + (P_img + P_text) / 2 and the class names pass through the prompt tower.
       The logits are scaled cosines with f.
    8. The loss is the task loss, plus `lambda_fair` times the variance of the intersectional
       groups' mean task losses.

    After training, the dynamic prompt is averaged over the training rows, and the class features
    are stored. So a row's prediction does not depend on its batch.

    **Heads.** A network memorises wide features, and its training rows then show no gap for the
    variance to act on. CLIP's embedding is narrow, but leaves out the earlier blocks. So on both:

    1. One of ERM's networks is trained on all the blocks without each fold of patients, scores that
       fold, and is frozen. These heads train on cached `views`, or with ``"fresh"`` on the plain
       images.
    2. The prompts train for about 50 steps of Adam at 0.0004, on batches of up to 4,096 rows, of
       which 128 enter the graph. A row's logits are its out-of-fold logits, plus the change in the
       prompts' logits since the first step. Here f is all the blocks' features, standardised and
       rotated into the tower's space, and a ridge penalty keeps the change small.
    3. The correction is limited to a cost of 0.01 AUC for each finding. New rows lose a little
       more, since the prompts have seen these.
    4. A temperature and intercepts are fitted, since the variance also falls when scores merely
       shrink.

    A new row gets the mean of the heads' logits and the same correction. The optimiser's settings
    apply to the prompts alone. `embed` returns the standardised features, from which FRP removes
    nothing. On a frozen CLIP without heads, the defaults are the paper's: SGD, batches of 32, 50
    epochs, one epoch of warm-up from 1e-5, and cosine decay from 0.002.

    **Where the paper leaves a choice, or we depart from it:**

    - Each part of a node has unit length, since raw features land on the ball's edge. For the same
      reason the argument of exp0 is divided by sqrt(d), and points are clipped into the ball.
    - The maps follow the supplement, so exp0(v) is geoopt's ``expmap0(v / 2)``.
    - Without ``text=``, a node is the image alone, since a text made from the label would leak it.
    - W is made symmetric by averaging it with its transpose.
    - Both prompt maps start at zero, so training starts as CoOp.
    - The variance is the population variance, and 0 for one group. With `memory`, a cell of n rows
      counts by n / (n + 10). Of several findings, each one's is scaled by 4p(1 - p) of its
      prevalence p, or the noise of a few cases would outweigh its task loss.
    - The Euclidean ablation is the same layers in flat space, and not a graph attention network.
    - Images get CLIP's own normalisation. The paper's is ``normalization="imagenet"`` on the
      encoder. Augmentation is off unless `views` asks for it.
    - An encoder with no text tower gets a small learned one, in which each class's token attends to
      the context. Without heads, the image side is then the trainable ``mlp``, and the nodes are
      detached from it.

    `memory`, `learn_curvature` and `curriculum` are the authors' future work. The last two are off
    by default, since they made no measurable difference.
    """

    needs: ClassVar[Needs] = Needs(prompts=True, text=True, targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "lambda_fair": (1.0, 2.5, 5.0, 15.0),
        "conditional": (False, True),
        "memory": (False, True),
        "learn_curvature": (False, True),
        "curriculum": (False, True),
    }
    strength_range: ClassVar[Strength | None] = Strength("lambda_fair", 0.5, 50.0)

    preset: str | None = None
    n_ctx: int = 32
    lambda_fair: float | None = None
    layers: int = 2
    curvature: float = 1.0
    dropout: float = 0.1
    symmetric: bool | None = None
    graph: bool = True
    modulator: bool = True
    hyperbolic: bool = True
    use_text: bool = True
    conditional: bool | None = None
    memory: bool | None = None
    head_folds: int | None = None
    learn_curvature: bool = False
    curriculum: bool = False

    def settings(self, task: Task | None = None) -> Settings:
        """The values in force: the preset's, except where an argument is given.

        Whether there are heads by default depends on the `task`.
        """
        suits_heads = task and (task.projection or (task.clip and task.frozen))
        with_heads = suits_heads if self.head_folds is None else self.head_folds
        return self.apply_preset(self.preset, PRESETS_WITH_HEADS if with_heads else PRESETS)

    def clip_recipe(self) -> Recipe:
        return replace(super().clip_recipe(), warmup="linear")

    def recipe(self, task: Task) -> Recipe:
        if not self._folds(task):
            return super().recipe(task)
        # The text tower costs the same for any batch, and few rows give the variance much noise.
        # Only images that are encoded at each step need small batches.
        size, steps, lr = (128, 200, 1e-4) if self.views == "fresh" else (4096, 50, 4e-4)
        epochs = math.ceil(steps / math.ceil(task.n_rows / size))
        # With the usual betas, the first large gradients would slow all of these few steps.
        return Recipe(min(epochs, 50), size, lr, weight_decay=0.0, betas=(0.8, 0.9))

    def build(self, task: Task) -> nn.Module:
        if not (folds := self._folds(task)):
            return super().build(task)
        return ResidualPrompts(task, partial(self.tower, task), folds)

    def train(self, model: Any, trainer: Trainer) -> None:
        task, settings = trainer.task, self.settings(trainer.task)
        n_parts, n_classes = task.target.shape
        fairness = FRPLoss(
            task.n_groups,
            n_classes,
            lambda_fair=settings.lambda_fair,
            conditional=settings.conditional,
            memory=settings.memory,
            counts=task.cell_counts,
            n_findings=n_parts if task.findings else None,
            validate=False,
        )
        held_out = model.start(trainer) if settings.head_folds else None
        relations = Relations(self, model, trainer)

        def objective(logits: Tensor, batch: Batch) -> Tensor:
            losses = self._task_losses(logits, batch)
            merged = relations.merged[self._stage(trainer)]
            penalty: Tensor = fairness(
                losses, batch.group, batch.y, sample_weight=batch.weight, merged=merged
            )
            return batch.mean(losses.mean(1)) + penalty

        def shift(batch: Batch, features: Tensor | None = None) -> Tensor:
            if features is None:
                features = F.normalize(model.image(batch.x), dim=-1)
            moved: Tensor = relations(features.detach(), batch, self._stage(trainer))
            return moved

        def loss(batch: Batch) -> Tensor:
            if held_out is None:
                features = model.embed(batch.x)
                class_features = model.tower(model.context + shift(batch, features))
                return objective(model.classify(features, class_features), batch)
            weights = model.weights(model.tower(model.context + shift(batch)))
            logits = held_out[batch.index] + model.embed(batch.x) @ weights
            ridge: Tensor = model.ridge(weights) / len(held_out)
            return objective(logits, batch) + ridge

        def detach_graph() -> None:
            # Shuffled, as in training: a sorted table would make each batch one group.
            shifts = trainer.collect(lambda b: shift(b)[None], torch.randperm(len(trainer.y)))
            model.store(model.tower(model.context + shifts.mean(0)))
            if held_out is not None:
                model.finish(held_out, trainer, MAX_AUC_LOSS if self.lambda_fair is None else None)

        trainer.run(Step(loss, [model, relations, fairness]), finish=detach_graph)

    def _folds(self, task: Task) -> int:
        folds = self.settings(task).head_folds
        if folds < 0 or folds == 1:
            raise InputError(f"head_folds must be 2 or more, or 0 for no heads, not {folds}.")
        if folds and not (task.frozen or task.projection):
            raise InputError(
                f"head_folds={folds} needs a pretrained backbone that is not fine-tuned, or a "
                "table of wide embeddings. Leave it out."
            )
        return folds

    def _task_losses(self, logits: Tensor, batch: Batch) -> Tensor:
        losses = batch.part_losses(logits)
        if not self.settings().symmetric:
            return losses
        # Each class's prompt picks among the rows, and all rows of that class are right.
        classes, by_class = batch.part_classes[:, :, None], batch.target.part_logits(logits)
        among_rows = by_class.masked_fill(classes < 0, -1e4).log_softmax(dim=0)
        picks = -among_rows.gather(2, classes.clamp(min=0)).masked_fill(classes < 0, 0)
        return (losses + picks[:, :, 0]) / 2

    def _stage(self, trainer: Trainer) -> int:
        """How many attributes count in this epoch."""
        n_attributes = len(trainer.task.attributes)
        reached = 1 + 2 * (n_attributes - 1) * trainer.epoch // max(trainer.epochs - 1, 1)
        return max(0, min(n_attributes, reached)) if self.curriculum else n_attributes


class Relations(nn.Module):
    """From a batch to its shift of the context. It exists in training only."""

    attributes: Tensor
    merged: Tensor

    def __init__(self, method: FRPClassifier, model: Any, trainer: Trainer) -> None:
        super().__init__()
        if not method.curvature > 0:
            raise InputError(
                f"curvature must be above 0, not {method.curvature}. Flat is hyperbolic=False."
            )
        task: Task = trainer.task
        settings = method.settings(task)
        # Adam moves each of the maps' weights alike, so their sum would outrun the context.
        self.scale = 1 / model.image.dim if settings.head_folds else 1.0
        self.rows = slice(GRAPH_ROWS if settings.head_folds else None)
        self.with_text = method.use_text and task.text_dim > 0
        dim = model.image.dim + (task.text_dim if self.with_text else 0)
        self.synthesis = PromptSynthesis(model.image.dim, model.context.shape)
        self.graph = self.prototypes = None
        if method.graph:
            self.graph = Graph(
                dim,
                layers=method.layers,
                dropout=method.dropout,
                curvature=method.curvature if method.hyperbolic else None,
                learn_curvature=method.learn_curvature,
                modulator=Modulator(sum(task.n_values)) if method.modulator else None,
            )
            self.prototypes = Prototypes(task.n_groups, dim) if settings.memory else None

        # For each stage of the curriculum: each group's one-hot attributes, and its coarser group.
        codes = trainer.s.new_zeros(task.n_groups, len(task.attributes))
        codes[trainer.group] = trainer.s
        columns = torch.arange(len(task.attributes), device=codes.device)
        stages = [torch.where(columns < k, codes, -1) for k in range(len(columns) + 1)]
        one_hots = [one_hot_attributes(stage, task.n_values) for stage in stages]
        merged = [
            F.pad(stage.cpu(), (0, 1)).unique(dim=0, return_inverse=True)[1] for stage in stages
        ]
        self.register_buffer("attributes", torch.stack(one_hots))
        self.register_buffer("merged", torch.stack(merged))

    def forward(self, images: Tensor, batch: Batch, stage: int) -> Tensor:
        images, groups = images[self.rows], batch.group[self.rows]
        nodes, attributes = images, self.attributes[stage][groups]
        if self.with_text and batch.text is not None:
            nodes = torch.cat([images, F.normalize(batch.text[self.rows], dim=-1)], dim=1)
        if self.prototypes:
            nodes = torch.cat([nodes, self.prototypes(nodes, groups)])
            attributes = torch.cat([attributes, self.attributes[stage]])
        related = self.graph(nodes, attributes)[: len(images)] if self.graph else nodes
        shift: Tensor = self.scale * self.synthesis(images, related)
        return shift
