"""Whether a model meets a requirement, and which groups decide that."""

import math
from typing import Any

from fairreg.data.groups import FEWEST_UNRECORDED_OF_A_CLASS, NOT_RECORDED
from fairreg.data.requirements import Floors
from fairreg.errors import preview
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.audit_cautions import Which
from fairreg.report.statements.phrases import attribute_name, of_class, quoted
from fairreg.stats.requirements import CANNOT_TELL, FAIL, PASS

RATE_NAMES = {"ppv": "PPV", "npv": "NPV"}
# The rows that each rate is a share of.
_COUNTED = {
    "sensitivity": "cases",
    "specificity": "negatives",
    "ppv": "flagged rows",
    "npv": "unflagged rows",
}


class RequirementVerdict(Statement, frozen=True):
    """The verdict, and how many groups pass, cannot be judged and fail.

    `required` has each part and its floors that have this verdict. `model` names one of a pair.
    """

    verdict: str
    required: tuple[tuple[Any, Floors], ...]
    n_passing: int
    n_unsettled: int
    n_failing: int
    model: Which

    def words(self) -> str:
        model = f"the {self.model} model" if self.model else "the model"
        asked, n_groups = (
            requirement(dict(self.required)),
            self.n_passing + self.n_unsettled + self.n_failing,
        )
        if self.verdict == PASS:
            return f"Pass: with 95% confidence, {model} reaches {asked} in every group."
        counts = {"pass": self.n_passing, "fail": self.n_failing, "cannot tell": self.n_unsettled}
        tally = ", ".join(f"{verdict} {n:,}" for verdict, n in counts.items() if n)
        groups = f" Of {n_groups:,} groups: {tally}." if n_groups > 1 else ""
        if self.verdict == FAIL:
            return f"Fail: {model} does not reach {asked} in every group.{groups}"
        return (
            f"Cannot tell: these patients do not prove that {model} reaches {asked} in every "
            f"group.{groups}"
        )


class GroupAgainstFloor(Statement, frozen=True):
    """A row of `Audit.requirements`. `group` is None for all rows, and what is unknown is NaN."""

    attribute: str
    group: str | None
    label: Any
    quantity: str
    required: float
    value: float
    low: float
    high: float
    verdict: str
    cases: float
    cases_needed: float

    def words(self) -> str:
        rate = RATE_NAMES.get(self.quantity, self.quantity) + of_class(self.label, "for")
        counted, where = _COUNTED[self.quantity], "over all patients"
        if self.group is not None:
            where = f"in {quoted(self.group)} by {attribute_name(self.attribute)}"
        if math.isnan(self.value):
            return (
                f"There are too few {counted} to give the {rate} {where}. A pass needs "
                f"{self.cases_needed:,.0f} at the least, all decided rightly."
            )
        noun = counted.removesuffix("s") if self.cases == 1 else counted
        among = "" if math.isnan(self.cases) else f" on {self.cases:,.0f} {noun}"
        found = f"the {rate} is {self._percent(self.value)}{among} {where}"
        low, high = self._percent(self.low), self._percent(self.high)
        if self.verdict != CANNOT_TELL:
            opening, limit = "Furthest short", f"most {high}"
            if self.verdict == PASS:
                opening, limit = "Closest to the floor", f"least {low}"
            return f"{opening}: {found}, and at {limit} with 95% confidence."
        outcome = "a pass" if self.value > self.required else "a failure"
        plan = f"At that rate, {self.cases_needed:,.0f} {counted} would show {outcome}."
        if math.isnan(self.cases_needed):
            plan = f"So near the floor, no number of {counted} may settle it."
        return f"Furthest from proof: {found}, but it could lie between {low} and {high}. {plan}"

    def _percent(self, rate: float) -> str:
        """With the digits that tell it from the floor."""
        apart = (d for d in range(1, 6) if f"{rate:.{d}%}" != f"{self.required:.{d}%}")
        return f"{rate:.{next(apart, 1)}%}"


class FirstModelVerdict(Statement, frozen=True):
    """Of a pair, whose verdict is the second model's."""

    verdict: str

    def words(self) -> str:
        outcome = {PASS: "passes", FAIL: "fails", CANNOT_TELL: "neither passes nor fails"}
        return f"The first model {outcome[self.verdict]} the requirement."


class ThresholdFromTheseRows(Statement, frozen=True):
    def words(self) -> str:
        return (
            "That holds at a threshold that was set on these same rows. To judge the model as it "
            "will be used, give its own threshold or decisions."
        )


class CopiesVoidPass(Statement, frozen=True):
    def words(self) -> str:
        return "The limits count repeated rows as patients, so they are too narrow for a pass."


class UnknownExcused(Statement, frozen=True):
    attributes: tuple[str, ...]

    def words(self) -> str:
        return (
            f"By {listed(self.attributes)}, {quoted(NOT_RECORDED)} has fewer than "
            f"{FEWEST_UNRECORDED_OF_A_CLASS} rows of a class. It need not prove the requirement, "
            "and must only not fail it."
        )


def requirement(required: dict[Any, Floors]) -> str:
    """Such as “a sensitivity of 90%”, with the findings that it is for if there are several."""
    findings: dict[str, list[Any]] = {}
    for name, floors in required.items():
        rates = (
            f"{'an' if rate == 'npv' else 'a'} {RATE_NAMES.get(rate, rate)} of {100 * floor:.10g}%"
            for rate, floor in floors.items()
        )
        findings.setdefault(listed(rates), []).append(name)
    return listed(
        asked if names == [None] else f"{asked} (for {preview(names, 4)})"
        for asked, names in findings.items()
    )
