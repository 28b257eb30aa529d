"""PARADE: partial attribute decorrelation."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    return [
        Spec("parade", "fairreg_parade.method:PARADEClassifier", "Adversarial decorrelation"),
    ]
