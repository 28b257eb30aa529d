"""Each kind of ``fairreg audit``, on a table's columns."""

import re
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fairreg import auditing
from fairreg.auditing import Audit, PairedAudit, Subgroups, ValueAudit
from fairreg.cli import options
from fairreg.data.covariates import encode_covariates
from fairreg.data.groups import Grouping
from fairreg.errors import InputError, preview
from fairreg.io.tables.attributes import parse_orders
from fairreg.io.tables.covariates import as_dates, read_covariates
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.decisions import (
    Decisions,
    flagging_as_many,
    holds_decisions,
    own_decisions,
    read_decisions,
)
from fairreg.io.tables.scores import read_scores
from fairreg.io.tables.table import Table
from fairreg.io.tables.target import target_names
from fairreg.io.tables.words import Column

_PREDICTED = re.compile(r"(new_)*(score|prediction)(_.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Model:
    """The columns that the user named for one model, their scores, and how it decides."""

    columns: list[str]
    scores: pd.DataFrame | None
    decisions: Decisions


@dataclass(frozen=True)
class TableAudit:
    """A table's audited rows, and the flags that every kind of audit takes.

    With `within`, the last of the data set's attributes is the confounder.
    """

    table: Table
    dataset: Dataset
    target: list[str]
    within: bool
    metrics: list[str] | None
    n_boot: int
    seed: int
    model_name: str | None
    require: list[str] | None = None
    ordered: list[str] | None = None

    def model(self, scores: list[str], decisions: list[str], threshold: str | None) -> Model:
        """The model whose `scores` the data set holds."""
        if decisions:
            decided = read_decisions(self.table, decisions, self.dataset)
        else:
            decided = self._decide(scores, self.dataset, threshold, Decisions())
        return Model([*scores, *decisions], self.dataset.X, decided)

    def of_one(self, model: Model) -> Audit:
        arguments = model.decisions.as_arguments() | self._of_a_classifier()
        name = self.model_name or self._name(model)
        audit = auditing.audit(self.dataset.y, model.scores, model_name=name, **arguments)
        return replace(audit, notes=self.table.distinct_notes())

    def of_two(self, old: Model, against: list[str], threshold: str | None) -> PairedAudit:
        new = self._other(old, self.table.matching(against), threshold)
        first, second = old.decisions.as_arguments(), new.decisions.as_arguments()
        arguments = self._of_a_classifier()
        arguments |= {name: (first[name], second[name]) for name in first}
        names = self.model_name or self._name(old), self._name(new)
        pair = auditing.audit_pair(
            self.dataset.y, old.scores, new.scores, model_names=names, **arguments
        )
        return replace(pair, before=replace(pair.before, notes=self.table.distinct_notes()))

    def of_values(self, column: str, greater_is_better: bool | None) -> ValueAudit:
        audit = auditing.audit_values(
            self.dataset.y,
            greater_is_better=greater_is_better,
            model_name=self.model_name,
            value_name=self.table.header(column),
            **self._shared(),
        )
        return replace(audit, notes=self.table.distinct_notes())

    def subgroups(self, model: Model, named: list[str]) -> Subgroups:
        table, dataset = self.table, self.dataset
        if dataset.findings:
            raise InputError(
                "--explore searches one finding at a time. Name one --target, or choose one with "
                "--positive."
            )
        ids = getattr(dataset.patients, "name", None)
        free = table.other_columns([dataset.y.name, *model.columns, *model.decisions.columns, ids])
        # A rule on what `fairreg predict` added would only find the decisions again.
        others = [name for name in free if not _PREDICTED.fullmatch(name)]
        columns = {name: self._candidate(name) for name in named or others}
        return auditing.find_subgroups(
            dataset.y,
            model.scores,
            candidates=pd.DataFrame({n: c for n, c in columns.items() if named or not _is_id(c)}),
            patients=dataset.patients,
            pos_label=dataset.pos_label,
            random_state=self.seed,
            **model.decisions.as_arguments(),
        )

    def covariates(self, model: Model, given: list[str]) -> list[Grouping]:
        """Those `given`, and the confounder of ``--within``."""
        table, attributes = self.table, self.dataset.sensitive_features
        columns = read_covariates(table, given)
        outputs = map(table.header, [*model.columns, *model.decisions.columns])
        if circular := columns.keys() & outputs:
            raise InputError(
                f"--covariate names {min(circular)!r}, which is the model's own output and would "
                "explain any gap. Name what describes the patient or the image."
            )
        # An attribute is left out of its own covariates by name, so both must spell it alike.
        spellings = {table.header(str(name)): name for name in attributes}
        named = {spellings.get(header, header): own for header, own in columns.items()}
        if self.within:
            named.setdefault(attributes.columns[-1], attributes.iloc[:, -1])
        return encode_covariates(named or None, len(attributes))

    def _other(self, first: Model, columns: list[str], threshold: str | None) -> Model:
        """A second model's scores or decisions for the same rows."""
        table, dataset = self.table, self.dataset
        one_each = len(columns) == 1 or dataset.findings
        if first.scores is None or (one_each and all(holds_decisions(table, c) for c in columns)):
            return Model(columns, None, read_decisions(table, columns, dataset))
        scored = replace(dataset, X=read_scores(table, columns, dataset.y, dataset.pos_label))
        return Model(columns, scored.X, self._decide(columns, scored, threshold, first.decisions))

    def _decide(
        self, columns: list[str], scored: Dataset, threshold: str | None, first: Decisions
    ) -> Decisions:
        """At the user's threshold, or else as the model did, or else like the `first` model."""
        if threshold:
            return Decisions(options.thresholds(threshold, scored.findings))
        if own := own_decisions(self.table, columns, scored, first.columns):
            return own
        # Else the change in errors would come from the threshold, and not from the model.
        return flagging_as_many(first, scored) if first.threshold else Decisions()

    def _candidate(self, name: str) -> Column:
        """One odd cell in a column that nobody named must not stop the audit."""
        text = self.table.text(name)
        if (dates := as_dates(text)) is not None:
            return dates
        try:
            return self.table.values(name)
        except InputError as error:
            self.table.notes.append(f"The search takes {name!r} as text. {error}")
            return text

    def _name(self, model: Model) -> str:
        headers = preview(map(self.table.header, model.columns), 3)
        return f"The column{'s' * (len(model.columns) > 1)} {headers} of {self.table.path.name}"

    def _of_a_classifier(self) -> dict[str, Any]:
        shared = self._shared()
        return shared | {
            "ordered": parse_orders(self.ordered or [], shared["sensitive_features"]),
            "pos_label": self.dataset.pos_label,
            "require": self.require,
            "metrics": options.names(self.metrics) or None,
            "target_name": self.table.header(target_names(self.table, self.target)[0]),
        }

    def _shared(self) -> dict[str, Any]:
        attributes = self.dataset.sensitive_features
        return {
            "sensitive_features": attributes.iloc[:, :-1] if self.within else attributes,
            "within": attributes.iloc[:, -1] if self.within else None,
            "patients": self.dataset.patients,
            "n_boot": self.n_boot,
            "random_state": self.seed,
        }


def _is_id(column: Column) -> bool:
    return column.dtype.kind not in "fMm" and column.is_unique
