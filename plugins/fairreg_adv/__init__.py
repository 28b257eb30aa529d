"""Adversarial debiasing."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    return [
        Spec("adv", "fairreg_adv.method:AdvClassifier", "Adversaries on the logits"),
    ]
