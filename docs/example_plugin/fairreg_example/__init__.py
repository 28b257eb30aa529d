from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    return [Spec("gap", "fairreg_example.method:GapClassifier", "Penalises score gaps")]


@hookimpl
def fairreg_encoders() -> list[Spec]:
    return [Spec("ranks", "fairreg_example.encoder:RankEncoder", "Numeric columns as quantiles")]


@hookimpl
def fairreg_metrics() -> list[Spec]:
    return [Spec("score_gap", "fairreg_example.metric:SCORE_GAP", "Range of positives' mean score")]


@hookimpl
def fairreg_postprocessors() -> list[Spec]:
    return [Spec("case-means", "fairreg_example.postprocessor:CaseMeans", "Aligns cases' scores")]
