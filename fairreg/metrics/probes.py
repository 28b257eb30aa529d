"""How much of the attributes a representation encodes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from fairreg.data import splits
from fairreg.data.containers import as_array, check_aligned
from fairreg.data.groups import encode_attributes, encode_patients
from fairreg.metrics.definitions import auc

FOLDS = 5


def probe_attributes(
    representation: Any, *, sensitive_features: Any, patients: Any = None, random_state: int = 0
) -> "pd.Series[float]":
    """The cross-validated AUC with which logistic regression reads each attribute; 0.5 is none."""
    check_aligned(
        representation=representation, sensitive_features=sensitive_features, patients=patients
    )
    features = scale(as_array(representation, "representation").astype(float))
    ids, aucs = encode_patients(patients, len(features)), {}
    for grouping in encode_attributes(sensitive_features, len(features)).each():
        known = grouping.codes >= 0
        X, y = features[known], grouping.codes[known]
        if len(set(y)) < 2 or len(set(ids[known])) < FOLDS:
            aucs[grouping.name] = np.nan
            continue
        scores = np.zeros((len(y), len(grouping.labels)))
        for train, held in splits.folds(y, ids[known], FOLDS, random_state):
            if len(set(y[train])) > 1:
                probe = LogisticRegression(C=0.1, max_iter=500).fit(X[train], y[train])
                scores[np.ix_(held, probe.classes_)] = probe.predict_proba(X[held])
        aucs[grouping.name] = auc(pd.Categorical(y, pd.RangeIndex(len(grouping.labels))), scores)
    return pd.Series(aucs, name="auc")
