"""Orth, from "Fairness by Learning Orthogonal Disentangled Representations"."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairreg import BOTH_TARGETS, Batch, Debiaser, InputError, Needs, Step, Strength, Task, Trainer
from fairreg.nn import AttributeHeads, Classifier
from fairreg.training.risks import restore_prevalence


def kl_from_prior(mean: Tensor, log_variance: Tensor, prior_mean: Tensor) -> Tensor:
    """Each row's KL divergence from N(prior_mean, I), in closed form so that it has a gradient."""
    return (log_variance.exp() + (mean - prior_mean).square() - 1 - log_variance).sum(1) / 2


def negative_entropy(logits: Tensor) -> Tensor:
    """Each row's sum of p log p, which is lowest when the guess is uniform."""
    log_p = logits.log_softmax(1)
    return (log_p.exp() * log_p).sum(1)


def sample(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + (log_variance / 2).exp() * torch.randn_like(mean)


class OrthClassifier(Debiaser):
    """Gaussian target and sensitive codes, pulled towards priors with orthogonal means.

    Parameters
    ----------
    lambda_entropy : float
        The weight of confusing each attribute's discriminator with the target code.
    lambda_prior : float
        The weight of the divergences from the priors.
    gamma_entropy, gamma_prior : float
        Each weight is multiplied by its gamma over every `gamma_epochs` epochs.
    gamma_epochs : int
    dim : int
        The width of each code; more than the number of attributes.

    Notes
    -----
    Each discriminator's entropy on the target code is maximised. Two public implementations
    minimise that entropy and give the KL term no gradient; ours does neither. The weights are those
    of a replication on Adult. The equations could not be checked against the paper, whose version
    may do better.

    It leaves a planted shortcut alone. The discriminator never learns to read the target code, so
    it is confused while a probe still reads the attributes.
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "lambda_entropy": (0.1, 0.55, 2.0, 10.0),
        "lambda_prior": (0.01, 0.037, 0.1),
    }
    strength_range: ClassVar[Strength | None] = Strength("lambda_entropy", 0.1, 10.0)
    corrects_prior: ClassVar[bool] = True

    lambda_entropy: float = 0.55
    lambda_prior: float = 0.037
    gamma_entropy: float = 1.66
    gamma_prior: float = 0.8
    gamma_epochs: int = 30
    dim: int = 16

    def build(self, task: Task) -> nn.Module:
        """Prediction reads the target code's mean."""
        if self.dim <= len(task.attributes):
            raise InputError(f"dim={self.dim} must exceed the {len(task.attributes)} attributes.")
        return Classifier(task.encoder(self.dim), task.n_classes, task.prior)

    def train(self, model: Any, trainer: Trainer) -> None:
        n_values = trainer.task.n_values
        trunk, to_mean = model.encoder
        to_log_variance = nn.Linear(trunk.dim, self.dim)
        sensitive_heads = [nn.Linear(trunk.dim, 2 * self.dim) for _ in n_values]
        discriminators = AttributeHeads(self.dim, n_values)
        priors = torch.eye(self.dim, device=trainer.device)

        def loss(batch: Batch) -> Tensor:
            features = trunk(batch.x)
            gaussian = to_mean(features), to_log_variance(features)
            code, divergence = sample(*gaussian), kl_from_prior(*gaussian, priors[0])
            total = batch.cross_entropy(model.head(code))
            age = trainer.epoch / self.gamma_epochs
            for j, (head, guess) in enumerate(zip(sensitive_heads, discriminators, strict=True)):
                mean, log_variance = head(features.detach()).chunk(2, dim=1)
                told = batch.attribute_cross_entropy(guess(sample(mean, log_variance)), j)
                confusion = batch.mean(negative_entropy(guess(code)))
                entropy_weight = self.lambda_entropy * self.gamma_entropy**age
                total = total + (told + entropy_weight * confusion) / len(n_values)
                own_divergence = kl_from_prior(mean, log_variance, priors[j + 1])
                divergence = divergence + own_divergence / len(n_values)
            prior_weight: float = self.lambda_prior * self.gamma_prior**age
            return total + prior_weight * batch.mean(divergence)

        trainer.run(Step(loss, [model, to_log_variance, *sensitive_heads, discriminators]))
        # The head learnt from noisy codes, and on their means it overstates a rare class.
        restore_prevalence(model, model.head.bias, trainer)
