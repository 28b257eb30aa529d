"""Cross-fitted heads on all of a backbone's blocks, and prompts that correct them.

A head memorises its training rows, and then shows no gap on them. So each row is scored by a head
that has not seen it, and the prompts learn from those scores.
"""

from collections.abc import Callable
from itertools import cycle
from statistics import fmean

import torch
from scipy.optimize import bisect, minimize
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import Codes, PromptModel, PromptTower, Step, Task, Trainer
from fairreg.nn import Classifier, Features, Standardise

# The prior's standard deviation for a row's correction, in log-odds. A wider one fits noise.
PRIOR_SCALE = 0.5
# CLIP's factor from cosines to logits. With a much smaller one, prompts cannot move far enough.
LOGIT_SCALE = 100.0


class Calibration(nn.Module):
    """A temperature for each part of the target, and an intercept for each logit."""

    log_scale: Tensor
    shift: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.register_buffer("log_scale", torch.zeros(task.target.shape[0]))
        self.register_buffer("shift", torch.zeros(task.n_classes))

    def forward(self, logits: Tensor) -> Tensor:
        return self.log_scale.exp() * logits + self.shift

    def fit(self, logits: Tensor, trainer: Trainer) -> None:
        """Minimise the cross-entropy of the training rows, which these logits have not memorised.

        A standard normal prior keeps the result finite for a class without rows, or without errors.
        """
        logits, y, weight = logits.cpu().double(), trainer.y.cpu(), trainer.weight.cpu()
        sizes = [len(self.log_scale), len(self.shift)]

        def objective(flat: object) -> tuple[float, object]:
            with torch.enable_grad():
                point = torch.tensor(flat, requires_grad=True)
                log_scale, shift = point.split(sizes)
                losses = trainer.task.target.part_losses(log_scale.exp() * logits + shift, y)
                total = (losses.sum(1) * weight).sum() + point.square().sum() / 2
                return total.item(), torch.autograd.grad(total, point)[0].numpy()

        best = minimize(objective, [0.0] * sum(sizes), jac=True, method="L-BFGS-B").x
        log_scale, shift = torch.from_numpy(best).split(sizes)
        self.log_scale.copy_(log_scale)
        self.shift.copy_(shift)


class FoldHeads(nn.Module):
    """One of ERM's networks for each fold. A new row gets the mean of their logits."""

    def __init__(self, task: Task, folds: int) -> None:
        super().__init__()
        self.networks = nn.ModuleList(
            Classifier(task.encoder(), task.n_classes, task.prior) for _ in range(folds)
        )
        self.calibration = Calibration(task)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.calibration(torch.stack([net(x) for net in self.networks]).mean(0))
        return logits

    def cross_fit(self, trainer: Trainer) -> Tensor:
        """Train the networks, and return each row's out-of-fold logits."""
        logits = trainer.weight.new_zeros(len(trainer.y), trainer.task.n_classes)
        folds = trainer.folds(min(len(self.networks), len(logits)))
        # With fewer rows than networks, a fold serves several.
        for network, (kept, out) in zip(self.networks, cycle(folds)):
            logits[out] = _train_and_score(network, trainer, kept, out)
        self.calibration.fit(logits, trainer)
        calibrated: Tensor = self.calibration(logits)
        return calibrated


def _train_and_score(network: nn.Module, trainer: Trainer, kept: Codes, out: Codes) -> Tensor:
    trainer.run(Step(lambda batch: batch.cross_entropy(network(batch.x)), network), rows=kept)
    return trainer.collect(lambda batch: network(batch.x), out)


class ResidualPrompts(PromptModel):
    """The heads' logits, plus the change in the prompts' logits since training began.

    The prompts are compared with the features of all the blocks, which say more of a row's group
    than CLIP's embedding does. `rotation` takes those features into the tower's space.
    """

    rotation: Tensor
    first_features: Tensor
    share: Tensor  # Of the correction, for each part of the target.

    def __init__(self, task: Task, make_tower: Callable[[int], PromptTower], folds: int) -> None:
        # A table's own features would be a trainable network's, so its components serve instead.
        table = Features(dim=task.vector_dim or 0)
        image, blocks = (task.features(), task.all_features()) if task.frozen else (table, table)
        super().__init__(image, make_tower(image.dim), task.n_classes, task.prior)
        self.target, self.blocks = task.target, blocks
        self.gain = LOGIT_SCALE / task.clip_encoder.logit_scale if task.clip else 1.0
        # What all images share would otherwise make up most of each cosine.
        self.standardise = Standardise(task.feature_mean or [0.0], task.feature_scale or [1.0])
        self.heads, self.calibration = FoldHeads(task, folds), Calibration(task)
        self.register_buffer("rotation", torch.zeros(blocks.dim, image.dim))
        self.register_buffer("first_features", torch.zeros_like(self.class_features))
        self.register_buffer("share", torch.ones(task.target.shape[0]))

    def start(self, trainer: Trainer) -> Tensor:
        """Fit and freeze all but the prompts, and return the heads' out-of-fold logits."""
        helper = trainer.on_frozen_features()
        held_out = self.heads.cross_fit(helper)
        for part in (self.heads, self.image, self.blocks):
            part.requires_grad_(False)
        # Orthogonal Procrustes: of all rotations, this one comes closest to the tower's space.
        embeddings = helper.collect(lambda batch: self.image(self.standardise(batch.x)))
        products = helper.collect(lambda batch: self.embed(batch.x)).T @ embeddings
        left, _, right = torch.linalg.svd(products.cpu(), full_matrices=False)
        self.rotation.copy_(left @ right)
        with torch.no_grad():
            self.first_features.copy_(self.tower(self.context))
        return held_out

    def finish(self, held_out: Tensor, trainer: Trainer, max_auc_loss: float | None) -> None:
        """Scale the stored prompts' correction down to this cost, if any, and calibrate."""
        weights = self.weights(self.class_features)
        corrections = trainer.collect(lambda batch: self.embed(batch.x) @ weights)
        if max_auc_loss is not None:
            plain, change = (self.target.part_logits(z).cpu() for z in (held_out, corrections))
            classes, weight = self.target.part_classes(trainer.y).cpu(), trainer.weight.cpu()
            for part, y in enumerate(classes.T):
                columns = (plain[:, part], change[:, part], y, weight)
                self.share[part] = _affordable_share(max_auc_loss, *(c[y >= 0] for c in columns))
        # The variance falls as scores shrink or shift, which must not bend the risks.
        self.calibration.fit(held_out + self.share * corrections, trainer)

    def embed(self, x: Tensor) -> Tensor:
        """All the blocks' features, standardised and of unit length."""
        return F.normalize(self.blocks(self.standardise(x)), dim=-1)

    def weights(self, class_features: Tensor) -> Tensor:
        """The linear map from `embed` to the correction of the logits."""
        first = self.classify(self.rotation, self.first_features)
        return self.gain * (self.classify(self.rotation, class_features) - first)

    def ridge(self, weights: Tensor) -> Tensor:
        """Minus the log of a normal prior on the weights of the log-odds."""
        by_class = self.target.part_logits(weights)
        centred = by_class - by_class.mean(2, keepdim=True)
        return centred.square().sum((0, 2)).mean() / PRIOR_SCALE**2

    def forward(self, x: Tensor) -> Tensor:
        correction = self.embed(x) @ self.weights(self.class_features)
        logits: Tensor = self.calibration(self.heads(x) + self.share * correction)
        return logits


def _affordable_share(
    max_auc_loss: float, logits: Tensor, correction: Tensor, y: Tensor, weight: Tensor
) -> float:
    """How much of a correction costs at most this much of the classes' mean AUC."""
    if len(classes := y.unique()) < 2:
        return 1.0

    def auc(share: float) -> float:
        scores = (logits + share * correction).double().log_softmax(1)
        return fmean(roc_auc_score(y == k, scores[:, k], sample_weight=weight) for k in classes)

    least = auc(0) - max_auc_loss
    return 1.0 if auc(1) >= least else float(bisect(lambda s: auc(s) - least, 0, 1, xtol=0.01))
