import numpy as np
import pytest
import torch
from torch.nn import functional as F

import fairreg
from fairreg import InputError, Needs
from fairreg.data.targets import read_target
from samples import table

target, y = read_target(["well", "ill", "other", "ill"])


def test_labels_go_there_and_back():
    assert y.tolist() == [2, 0, 1, 0]
    assert target.decode(target.encode(["other", "well"], "y")).tolist() == ["other", "well"]
    with pytest.raises(InputError, match="lacks: dead"):
        target.encode(["dead"], "validation's y")


def test_the_loss_is_cross_entropy_and_an_unknown_label_has_no_say():
    logits = torch.randn(4, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    labels = torch.tensor([2, 0, -1, 1])
    losses = target.losses(logits, labels)
    assert torch.equal(losses, F.cross_entropy(logits, labels, ignore_index=-1, reduction="none"))
    losses.sum().backward()
    assert logits.grad.any(dim=1).tolist() == [True, True, False, True]


def test_each_class_is_a_question_unless_one_is_named():
    asked = target.questions(y, scores=np.eye(3)[y], decisions=np.zeros(4, int))
    assert [question.label for question in asked] == ["ill", "other", "well"]
    assert all((question.scores == question.truth).all() for question in asked)
    assert [question.decided.all() for question in asked] == [True, False, False]
    (named,) = target.questions(y, "well")
    assert named.truth.tolist() == [True, False, False, False]


def test_a_method_is_offered_only_the_kinds_that_it_declares():
    class Other(fairreg.ERMClassifier):
        needs = Needs(attributes=False, targets=("survival",))

    X, labels, S = table()
    with pytest.raises(InputError, match="takes survival targets, and y is single-label"):
        Other().fit(X, labels)
    study = fairreg.compare(
        X, labels, sensitive_features=S, methods=["fair-probe", Other()], seeds=1
    )
    assert study.notes == ["Other is left out: it takes survival targets, and y is single-label."]


@pytest.mark.parametrize("word", ["unknown", "Pending", "indeterminate"])
def test_a_label_that_nobody_knows_is_not_taken_for_healthy(word):
    y, scores = ["ill", "well", word] * 20, np.linspace(0, 1, 60)
    with pytest.raises(fairreg.InputError, match=f"include '{word}'"):
        fairreg.audit(y, scores, sensitive_features=[0, 1] * 30, pos_label="ill")


def test_an_indeterminate_result_may_be_one_class_among_several():
    target, _ = read_target(["benign", "indeterminate", "malignant"])
    assert target.shape == (1, 3)
