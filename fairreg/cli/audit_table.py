"""Reads a table for each kind of ``fairreg audit``."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg import auditing
from fairreg.auditing import Audit, PairedAudit, Subgroups, ValueAudit
from fairreg.cli import options
from fairreg.cli.decisions import OwnDecisions, columns_in_words, flagging_as_many, own_decisions
from fairreg.errors import InputError, preview
from fairreg.io.tables.attributes import read_attributes
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.patient_column import read_patients
from fairreg.io.tables.scored_table import (
    audit_notes,
    holds_decisions,
    keep_audited_rows,
    load_scores,
    read_decisions,
    read_values,
)
from fairreg.io.tables.scores import read_scores, read_scores_by_finding
from fairreg.io.tables.table import Table
from fairreg.io.tables.target import target_names

_ISO_DATE = r"\d{4}-\d\d-\d\d"  # Day and month are ambiguous in any other form.
_PREDICTED = re.compile(r"(new_)*(score|prediction)(_.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Outputs:
    """The labelled rows, one model's outputs for them, and the columns that those came from."""

    dataset: Dataset
    scores: Any
    decisions: Any
    targets: list[str]
    columns: list[str]
    threshold: Any = None
    origin: str | None = None  # Of the decisions, if they are given.
    own: OwnDecisions | None = None


@dataclass(frozen=True)
class TableAudit:
    """A table, and the flags that every kind of audit takes."""

    table: Table
    where: dict[str, list[str]]
    sensitive: list[str]
    within: str | None
    patient: str | None
    n_boot: int
    seed: int
    model_name: str | None

    def read(self, target: Any, labels: dict[str, Any], score: Any, decision: Any) -> Outputs:
        """`labels` holds ``positive``, ``negative`` and ``separator``."""
        columns, decided = self._columns(score), self._columns(decision)
        dataset, classes = load_scores(
            self.table, target=target, scores=columns, sensitive=self._grouping_columns,
            patient=self.patient, where=self.where, decisions=decided, **labels,
        )  # fmt: skip
        scores = _as_scores(dataset.X, classes) if columns else None
        decisions = read_decisions(self.table, decided, dataset) if decided else None
        targets = target_names(self.table, target)
        origin = self._in_columns(decided) if decided else None
        return Outputs(dataset, scores, decisions, targets, [*columns, *decided], origin=origin)

    def read_other(self, read: Outputs, against: list[str]) -> Outputs:
        """A second model's scores or decisions for the same rows."""
        dataset, columns = read.dataset, self._columns(against)
        other = Outputs(dataset, None, None, read.targets, columns)
        one_each = len(columns) == 1 or dataset.findings
        if read.scores is None or (
            one_each and all(holds_decisions(self.table, name) for name in columns)
        ):
            decisions = read_decisions(self.table, columns, dataset)
            return replace(other, decisions=decisions, origin=self._in_columns(columns))
        if dataset.findings:
            scores = read_scores_by_finding(self.table, columns, dataset.findings)
        else:
            scores = _as_scores(*read_scores(self.table, columns, dataset.y, dataset.pos_label))
        return replace(other, scores=scores)

    def at_threshold(self, read: Outputs, threshold: Any, first: Outputs | None = None) -> Outputs:
        """Decide at the user's threshold, or else as the model did, if the table says how.

        `first` is the model that this one is set against.
        """
        if read.decisions is not None:
            return read
        taken = first.own.columns if first and first.own else []
        if threshold or not (own := own_decisions(self.table, read.columns, read.dataset, taken)):
            return replace(read, threshold=threshold)
        if own.threshold is not None:
            return replace(read, threshold=own.threshold, own=own)
        return replace(read, decisions=own.decisions, origin=self._in_columns(own.columns), own=own)

    def of_one(self, read: Outputs, metrics: list[str] | None) -> Audit:
        audit = auditing.audit(
            read.dataset.y,
            read.scores,
            y_pred=read.decisions,
            threshold=read.threshold,
            threshold_origin=read.origin,
            model_name=self.model_name or self._name(read.columns),
            **self._of_a_classifier(read, metrics),
        )
        return replace(audit, notes=audit_notes(self.table))

    def of_two(self, old: Outputs, new: Outputs, metrics: list[str] | None) -> PairedAudit:
        # Else the change in errors would come from the threshold, and not from the model.
        if old.own and old.own.threshold and new.threshold is None and new.decisions is None:
            new = replace(new, threshold=flagging_as_many(old.own, new.scores, old.dataset))
        pair = auditing.audit_pair(
            old.dataset.y,
            old.scores,
            new.scores,
            y_pred=(old.decisions, new.decisions),
            threshold=(old.threshold, new.threshold),
            threshold_origin=(old.origin, new.origin),
            model_names=(self.model_name or self._name(old.columns), self._name(new.columns)),
            **self._of_a_classifier(old, metrics),
        )
        return replace(pair, before=replace(pair.before, notes=audit_notes(self.table)))

    def of_values(self, column: str, greater_is_better: bool | None) -> ValueAudit:
        ids = keep_audited_rows(
            self.table, self.where, self.patient, self._grouping_columns, [column]
        )
        patients = read_patients(self.table, ids)
        audit = auditing.audit_values(
            read_values(self.table, column),
            greater_is_better=greater_is_better,
            model_name=self.model_name,
            value_name=self.table.header(column),
            **self._shared(read_attributes(self.table, self._grouping_columns), patients),
        )
        return replace(audit, notes=audit_notes(self.table))

    def subgroups(self, read: Outputs, named: list[str]) -> Subgroups:
        table, dataset = self.table, read.dataset
        if dataset.findings:
            raise InputError(
                "--explore searches one finding at a time. Name one --target, or choose one with "
                "--positive."
            )
        ids = getattr(dataset.patients, "name", None)
        decided = read.own.columns if read.own else []
        used = {table.header(c) for c in (*read.targets, *read.columns, *decided, ids) if c}
        # A rule on what `fairreg predict` added would only find the decisions again.
        others = [c for c in table.cells.columns if c not in used and not _PREDICTED.fullmatch(c)]
        columns = {name: self._candidate(name) for name in named or others}
        if not named:
            columns = {name: column for name, column in columns.items() if not _is_id(column)}
        return auditing.find_subgroups(
            dataset.y,
            read.scores,
            y_pred=read.decisions,
            candidates=pd.DataFrame(columns),
            patients=dataset.patients,
            threshold=read.threshold,
            threshold_origin=read.origin,
            pos_label=dataset.pos_label,
            random_state=self.seed,
        )

    def _candidate(self, name: str) -> "pd.Series[Any]":
        """One odd cell in a column that nobody named must not stop the audit."""
        text = self.table.text(name)
        if text.dropna().str.match(_ISO_DATE).all():
            return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(
                None
            )
        try:
            return self.table.values(name)
        except InputError as error:
            self.table.notes.append(f"The search takes {name!r} as text. {error}")
            return text

    @property
    def _grouping_columns(self) -> list[str]:
        return [*self.sensitive, *filter(None, [self.within])]

    def _columns(self, given: Any) -> list[str]:
        return options.columns_named(given, self.table.cells.columns)

    def _in_columns(self, columns: list[str]) -> str:
        return f"in {columns_in_words(list(map(self.table.header, columns)))}"

    def _name(self, columns: list[str]) -> str:
        headers = preview(map(self.table.header, columns), 3)
        return f"The column{'s' * (len(columns) > 1)} {headers} of {Path(self.table.path).name}"

    def _of_a_classifier(self, read: Outputs, metrics: list[str] | None) -> dict[str, Any]:
        dataset, target = read.dataset, self.table.header(read.targets[0])
        shared = self._shared(dataset.sensitive_features, dataset.patients)
        return shared | {"pos_label": dataset.pos_label, "metrics": metrics, "target_name": target}

    def _shared(self, attributes: pd.DataFrame, patients: Any) -> dict[str, Any]:
        return {
            "sensitive_features": attributes.iloc[:, : len(self.sensitive)],
            "within": attributes.iloc[:, -1] if self.within else None,
            "patients": patients,
            "n_boot": self.n_boot,
            "random_state": self.seed,
        }


def _is_id(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind not in "fMm" and column.is_unique


def _as_scores(scores: pd.DataFrame, classes: list[Any] | None) -> Any:
    """Columns whose names do not tell their classes are taken in order."""
    return scores.to_numpy(dtype=float) if classes is None else scores.set_axis(classes, axis=1)
