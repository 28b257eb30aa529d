"""Names the metrics and the mitigators of Fairlearn and AIF360, without importing either."""

from fairreg import Spec, hookimpl

FAIRLEARN_METRICS = (
    "demographic_parity_difference",
    "demographic_parity_ratio",
    "equal_opportunity_difference",
    "equal_opportunity_ratio",
    "equalized_odds_difference",
    "equalized_odds_ratio",
    "false_positive_rate_difference",
    "accuracy_score_difference",
    "roc_auc_score_group_min",
)
AIF360_METRICS = (
    "statistical_parity_difference",
    "disparate_impact_ratio",
    "equal_opportunity_difference",
    "average_odds_difference",
    "average_odds_error",
)

# Estimators for `compare`. They are no Debiasers: they cannot be saved, and take tables only.
MITIGATORS = {
    name: Spec(name, f"fairreg.interop.mitigators:{target}", summary, "fairreg")
    for name, target, summary in [
        ("fairlearn-eg", "Reduction", "ExponentiatedGradient; decisions only"),
        (
            "fairlearn-threshold",
            "GroupThresholds",
            "ThresholdOptimizer; decisions only, needs attributes to predict",
        ),
        ("aif360-reweighing", "Reweighing", "Reweighing, then logistic regression"),
    ]
}


@hookimpl
def fairreg_metrics() -> list[Spec]:
    module = "fairreg.interop.peer_metrics"
    return [
        Spec(f"fairlearn-{name}", f"{module}:fairlearn.{name}", "Fairlearn's, over all groups")
        for name in FAIRLEARN_METRICS
    ] + [
        Spec(
            f"aif360-{name}",
            f"{module}:aif360.{name}",
            "AIF360's, for the group furthest from the rest",
        )
        for name in AIF360_METRICS
    ]
