"""FRP: fairness-aware relational prompting."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    return [
        Spec("frp", "fairreg_frp.method:FRPClassifier", "Hyperbolic relational prompts"),
    ]
