"""A plugin's own modules keep their names, and need no more than its method calls."""

import pytest
import torch

import fairreg
from fairreg.nn import Classifier
from samples import table

X, Y, S = table(60)


def scores(method):
    return method(epochs=1, random_state=0).fit(X, Y, sensitive_features=S).predict_proba(X)


def test_a_classifiers_own_helper_stays_out_of_its_forward_pass():
    class WithHelper(Classifier):
        def classify(self, z):
            return self.head(z).softmax(1)

    def method(module):
        class Method(fairreg.Debiaser):
            def build(self, task):
                return module(task.encoder(), task.n_classes)

        return Method

    assert scores(method(WithHelper)) == pytest.approx(scores(method(Classifier)))


def test_a_prompt_learners_model_need_not_be_a_prompt_model():
    class Cosines(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner, self.tower, self.context = inner, inner.tower, inner.context
            self.embed, self.classify, self.store = inner.embed, inner.classify, inner.store

        def forward(self, x):
            return self.inner(x)

    class Method(fairreg.PromptDebiaser):
        def build(self, task):
            return Cosines(super().build(task))

    assert scores(Method) == pytest.approx(scores(fairreg.PromptDebiaser))
