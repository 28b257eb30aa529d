"""Held-out predictions, as studies and searches hold them."""

import numpy as np

from fairreg.data.groups import encode_attributes
from fairreg.data.predictions import Predictions
from fairreg.data.sample import Sample
from fairreg.data.targets import SingleLabel


def from_scores(y, score, groups, patients=None, folds=None):
    """Two classes, decided at one half."""
    patients = np.arange(len(y)) if patients is None else patients
    sample = Sample(encode_attributes({"sex": groups}, len(y)), patients, folds=folds)
    scores = np.c_[1 - score, score]
    return Predictions.of(SingleLabel(np.arange(2)), y, scores, 1 * (score > 0.5), sample)


def asked(study, method, repeat=0):
    """The positive class's truth, scores and decisions."""
    (question,) = study.predictions[method][repeat].parts[None].questions
    return question
