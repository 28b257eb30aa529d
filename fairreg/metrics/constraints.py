"""Fairlearn's names for what should be equal across groups, and the gap that measures each."""

from dataclasses import dataclass

from fairreg.errors import unknown_name


@dataclass(frozen=True)
class Constraint:
    """`classes` are the sets of true classes within which the decision rates are compared."""

    metric: str
    title: str
    classes: tuple[tuple[int, ...], ...]

    @classmethod
    def named(cls, name: str) -> "Constraint":
        if name not in list(CONSTRAINTS):
            raise unknown_name("constraint", name, CONSTRAINTS)
        return CONSTRAINTS[name]


CALIBRATION = "calibration"
CONSTRAINTS = {
    "equalized_odds": Constraint("delta_ed", "equalised-odds gap", ((1,), (0,))),
    "true_positive_rate_parity": Constraint("delta_tpr", "gap in sensitivity", ((1,),)),
    "false_positive_rate_parity": Constraint("delta_fpr", "gap in false alarm rates", ((0,),)),
    "demographic_parity": Constraint("dpd", "gap in the share decided positive", ((0, 1),)),
    # It compares risks, and not decisions. The error rates say which groups are large enough.
    CALIBRATION: Constraint("calibration_gap", "gap in calibration", ((1,), (0,))),
}
