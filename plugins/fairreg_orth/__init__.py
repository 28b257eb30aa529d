"""Orthogonal disentangled representations."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    return [
        Spec("orth", "fairreg_orth.method:OrthClassifier", "Orthogonal Gaussian priors"),
    ]
