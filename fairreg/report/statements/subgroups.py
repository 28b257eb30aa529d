"""What a search for subgroups found."""

from fairreg.report.statements import Statement
from fairreg.report.statements.phrases import adjusted, interval


class SearchVerdict(Statement, frozen=True):
    """It is `doubtful` after a caution."""

    n_columns: int
    n_tested: int
    n_found: int
    doubtful: bool

    def words(self) -> str:
        finds = f"A search of {self.n_columns} column{'' if self.n_columns == 1 else 's'} finds"
        if self.n_found:
            return f"{finds} subgroups with more errors than sampling noise explains."
        if self.doubtful:
            return f"{finds} no subgroup, which clears nothing until that is checked."
        if self.n_tested:
            return f"{finds} no subgroup with more errors than sampling noise explains."
        return f"{finds} no rule to test: too few rows, or errors that do not vary."


class WorseSubgroup(Statement, frozen=True):
    """A row of `Subgroups.table` that exceeds noise."""

    rule: str
    n: int
    quantity: str
    value: float
    rest: float
    value_low: float
    value_high: float
    p_adjusted: float

    def words(self) -> str:
        rates = [100 * v for v in (self.value, self.rest, self.value_low, self.value_high)]
        inside, rest, low, high = rates
        what = "negative rows raise a false alarm"
        if self.quantity == "tpr":
            inside, rest, high, low = (100 - rate for rate in rates)
            what = "cases are missed"
        return (
            f"Where {self.rule} ({self.n:,} rows), {inside:.1f}% of the {what} "
            f"({interval(low, high, '.1f')}), against {rest:.1f}% in the rest; "
            f"{adjusted(self.p_adjusted)}."
        )
