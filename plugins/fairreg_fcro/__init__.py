"""FCRO: fairness through column and row orthogonality."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    return [
        Spec("fcro", "fairreg_fcro.method:FCROClassifier", "Column and row orthogonality"),
    ]
