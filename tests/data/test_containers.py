"""Every container gives the same result."""

import functools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings, strategies as st
from scipy import sparse

import fairreg
from fairreg import FairProbeClassifier, FairregWarning, InputError, metrics
from fairreg.data.groups import encode_attributes, encode_patients
from fairreg.data.inputs import as_inputs

SEEDED = settings(derandomize=True, max_examples=40, deadline=None, database=None)

COLUMNS = {
    "list": lambda v: v.tolist(),
    "tuple": lambda v: tuple(v.tolist()),
    "generator": lambda v: (value for value in v.tolist()),
    "column": lambda v: v[:, None],
    "series": lambda v: pd.Series(v, index=range(len(v), 0, -1)),
    "nullable": lambda v: pd.Series(v).convert_dtypes(),
    "arrow-backed": lambda v: pd.Series(v).convert_dtypes(dtype_backend="pyarrow"),
    "frame": lambda v: pd.DataFrame({"v": v}),
    "polars": lambda v: pl.Series(v.tolist()),
    "polars frame": lambda v: pl.DataFrame({"v": v.tolist()}),
    "arrow": lambda v: pa.array(v.tolist()),
    "chunked": lambda v: pa.chunked_array([v[:3].tolist(), v[3:].tolist()]),
    "masked": np.ma.masked_array,
    "tensor": torch.tensor,
    "sparse tensor": lambda v: torch.tensor(v).to_sparse(),
    "tensors in a list": lambda v: list(torch.tensor(v)),
    "one-row tensors": lambda v: list(torch.tensor(v)[:, None]),
    "tensors in a series": lambda v: pd.Series(list(torch.tensor(v))),
    "sparse": lambda v: sparse.csr_array(v[:, None]),
    "sparse series": lambda v: pd.Series(pd.arrays.SparseArray(v)),
}
MATRICES = {
    "lists": lambda m: m.tolist(),
    "frame": pd.DataFrame,
    "rows": lambda m: [row for _, row in pd.DataFrame(m).add_prefix("x").iterrows()],
    "columns": lambda m: [column for _, column in pd.DataFrame(m).add_prefix("x").items()],
    "dict": lambda m: {f"x{j}": torch.tensor(column) for j, column in enumerate(m.T)},
    "polars": pl.DataFrame,
    "lazy": lambda m: pl.DataFrame(m).lazy(),
    "arrow": lambda m: pa.table(pd.DataFrame(m).add_prefix("x")),
    "batch": lambda m: pa.record_batch(pd.DataFrame(m).add_prefix("x")),
    "records": lambda m: pd.DataFrame(m).add_prefix("x").to_records(index=False),
    "gradient": lambda m: torch.tensor(m, requires_grad=True),
    "bfloat16": lambda m: torch.tensor(m).bfloat16(),
    "tensor rows": lambda m: list(torch.tensor(m, requires_grad=True)),
    "csr": sparse.csr_matrix,
    "vectors": lambda m: pd.Series(list(m)),
    "vector column": lambda m: pd.DataFrame({"z": list(torch.tensor(m))}),
    "polars vectors": lambda m: pl.DataFrame({"z": m.tolist()}),
    "arrow vectors": lambda m: pa.array(m.tolist()),
}


def sample(seed, n=60):
    """Values that bfloat16 holds exactly."""
    rng = np.random.default_rng(seed)
    y, groups = np.arange(n) % 2, rng.permutation(np.arange(n) % 3)
    return y, (rng.integers(40, size=n) + 20 * y) / 64, groups, rng.integers(1, 4, n)


@SEEDED
@given(st.integers(0, 99), st.lists(st.sampled_from(sorted(COLUMNS)), min_size=4, max_size=4))
def test_any_column_gives_the_same_metric(seed, names):
    columns = sample(seed)
    y, score, groups, weights = (COLUMNS[k](v) for k, v in zip(names, columns, strict=True))
    found = metrics.es_auc(y, score, sensitive_features=groups, sample_weight=weights)
    y, score, groups, weights = columns
    assert found == metrics.es_auc(y, score, sensitive_features=groups, sample_weight=weights)


@functools.cache
def audit_and_fit(wrap):
    y, score, groups, patients = sample(0)
    patients = patients + 4 * (np.arange(60) // 6)
    audit = fairreg.audit(
        wrap(y), wrap(score), sensitive_features=wrap(groups), patients=wrap(patients), n_boot=20
    )
    clf = FairProbeClassifier(random_state=0)
    clf.fit(score[:, None], wrap(y), sensitive_features=wrap(groups))
    limits = audit.results[["value", "low", "high"]].to_numpy()
    return np.r_[limits.ravel(), clf.predict_proba(score[:, None])[:, 1]].tolist()


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("name", COLUMNS)
def test_any_column_gives_the_same_audit_and_the_same_fit(name):
    assert audit_and_fit(COLUMNS[name]) == audit_and_fit(np.asarray)


@pytest.mark.parametrize("name", MATRICES)
def test_any_matrix_gives_the_same_model_and_the_same_auc(name):
    y, score, groups, _ = sample(1)
    wrap, X, scores = MATRICES[name], np.c_[score, groups, y * score], np.c_[1 - score, score]
    expected = FairProbeClassifier().fit(X, y, sensitive_features=groups).predict_proba(X)
    clf = FairProbeClassifier().fit(wrap(X), y, sensitive_features=groups)
    assert clf.predict_proba(wrap(X)) == pytest.approx(expected, abs=1e-5)
    assert metrics.auc(y, wrap(scores)) == metrics.auc(y, score)


S = pd.DataFrame({"sex": ["M", "F", None, "F", "M"], "site": [2, 1, 1, 2, 2]})


@pytest.mark.parametrize(
    "given",
    [
        pl.from_pandas(S),
        pl.from_pandas(S).cast({"sex": pl.Categorical}),
        pa.table(S),
        [S["sex"], S["site"].set_axis(range(5, 0, -1))],
        {"sex": S[["sex"]].to_numpy(), "site": torch.tensor(S["site"])},
        S.to_dict("records"),
        [row for _, row in S.iterrows()],
    ],
)
def test_attributes_keep_their_names_text_and_gaps(given):
    found = encode_attributes(given, 5)
    assert (found.names, found.values) == (("sex", "site"), (("F", "M"), ("1", "2")))
    assert found.codes.tolist() == [[1, 1], [0, 0], [-1, 0], [0, 1], [1, 1]]


def test_a_list_of_plain_columns_is_told_from_a_list_of_rows():
    columns = [["a", "b", "a"], [1, 1, 2]]
    for listed in (columns, list(zip(*columns, strict=True))):
        assert encode_attributes(listed, 3).codes.tolist() == [[0, 0], [1, 0], [0, 1]]


def test_groups_that_are_spelt_alike_are_one_and_crossed_ones_stay_apart():
    assert encode_attributes([1, "1", 2], 3).codes.ravel().tolist() == [0, 0, 1]
    joint = encode_attributes({"a": ["x, y", "x"], "b": ["z", "y, z"]}, 2).joint()
    assert len(set(joint.labels)) == 2


def test_ids_in_tensors_are_compared_by_value():
    assert encode_patients(pd.Series(list(torch.tensor([7, 9, 7]))), 3).tolist() == [0, 1, 0]


def test_a_foreign_table_keeps_its_text_vectors_and_decimals():
    y, score, groups, _ = sample(2)
    view = np.array(["AP", "PA", "LL"])[groups]
    plain = pd.DataFrame({"view": view, "z[0]": score, "z[1]": y * 1.0, "dose": score})
    columns = {"view": view.tolist(), "z": np.c_[score, y].tolist(), "dose": map(Decimal, score)}
    foreign = pa.table({name: list(column) for name, column in columns.items()})
    first, second = (
        fairreg.ERMClassifier(epochs=2, random_state=0).fit(X, y) for X in (plain, foreign)
    )
    assert second.feature_names_in_.tolist() == list(plain)
    assert second.predict_proba(foreign).tolist() == first.predict_proba(plain).tolist()


def test_a_masked_value_is_missing():
    table = as_inputs(np.ma.masked_equal([[1, -99], [2, 3]], -99)).rows
    assert table.isna().to_numpy().tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([torch.rand(3), torch.rand(1)], "join batches"),
        ({0.1, 0.2, 0.3, 0.4}, "no order"),
        (pl.Series([0.1, None, 0.3, 0.4]), "NaN or infinite at positions 1"),
        (sparse.csr_array((4, 10**9)), "too large"),
    ],
)
def test_what_cannot_be_read_names_the_cause(scores, message):
    with pytest.raises(InputError, match=message):
        metrics.auc([0, 1, 0, 1], scores)


IDS = {
    "each row's": [f"r{i}" for i in range(200)],
    "a few rows each": [f"r{i // 3}" for i in range(200)],
    "numbers as text": [f"{i / 7:.3f}" for i in range(200)],
}


@pytest.mark.parametrize("ids", IDS.values(), ids=list(IDS))
def test_an_id_column_is_left_out_of_the_model_and_its_file(ids, tmp_path):
    y, score, _, _ = sample(3, 200)
    X = pd.DataFrame({"score": score, "code": ids})
    with pytest.warns(FairregWarning, match="'code' is left out"):
        clf = fairreg.ERMClassifier(epochs=2, random_state=0).fit(X, y)
    without = fairreg.ERMClassifier(epochs=2, random_state=0).fit(X[["score"]], y)
    assert clf.predict_proba(X).tolist() == without.predict_proba(X).tolist()
    clf.save(tmp_path / "m")
    assert f'"{ids[60]}\\"'.encode() not in (tmp_path / "m").read_bytes()
    with pytest.raises(InputError, match="no feature"):
        fairreg.ERMClassifier().fit(X[["code"]], y)


def test_ids_with_many_visits_each_are_left_out_too():
    y, score, _, _ = sample(3, 1200)
    X = pd.DataFrame({"score": score, "nhs_number": [f"n{i // 6}" for i in range(1200)]})
    with pytest.warns(FairregWarning, match="'nhs_number' is left out"):
        assert fairreg.ERMClassifier(epochs=1).fit(X, y).task_.vector_dim == 1
    declared = X.rename(columns={"nhs_number": "ward"}).astype({"ward": "category"})
    assert fairreg.ERMClassifier(epochs=1).fit(declared, y).task_.vector_dim == 201


def test_the_patients_column_is_an_id_however_many_rows_each_has():
    y, score, groups, _ = sample(4, 600)
    X = pd.DataFrame({"score": score, "who": [f"p{i // 20}" for i in range(600)]})
    study = fairreg.compare(
        X, y, sensitive_features=groups, patients=X["who"], methods=["fair-probe"], seeds=1
    )
    assert "'who' is left out" in study.notes[0]
    with pytest.warns(FairregWarning, match="'patient_id' is left out"):
        fairreg.ERMClassifier(epochs=1).fit(X[["score"]].assign(patient_id=range(600)), y)


@pytest.mark.filterwarnings("error::fairreg.FairregWarning")
def test_many_real_categories_stay_and_new_spellings_warn():
    y, _, _, _ = sample(5, 600)
    X = pd.DataFrame({"ward": [f"w{i % 60}" for i in range(600)]})
    clf = fairreg.ERMClassifier(epochs=1).fit(X, y)
    assert clf.task_.vector_dim == 60
    with pytest.warns(FairregWarning, match="600 of 600 rows of the column 'ward'"):
        clf.predict(X["ward"].str.upper().to_frame())
