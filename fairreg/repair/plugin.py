"""Makes any model fairer without retraining it."""

from fairreg.hookspecs import Spec, hookimpl

DEFAULT_POSTPROCESSOR = "score-repair"


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    summary = "Repairs the held-out scores of any classifier"
    return [Spec("repair", "fairreg.methods.repair_classifier:RepairClassifier", summary)]


@hookimpl
def fairreg_postprocessors() -> list[Spec]:
    summary = "Shifts anyone's scores towards equal error rates"
    return [Spec(DEFAULT_POSTPROCESSOR, "fairreg.repair.score_repair:ScoreRepair", summary)]
