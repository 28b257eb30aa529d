"""FRPLoss and FCROLoss in a user's own loop."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import fairreg
from fairreg import FCROLoss, FRPLoss, InputError
from follow_docs import BLOCK, follow
from samples import table

PAGE = Path(__file__).parents[2] / "docs/losses.md"
RANDOM = torch.Generator().manual_seed(0)
GROUP, Y = torch.arange(64) % 4, (torch.arange(64) // 4 % 4 == 0).long()
LOSSES = torch.rand(64, generator=RANDOM) + 0.2 * GROUP
SENSITIVE = torch.randn(64, 8, generator=RANDOM) + GROUP[:, None]
EMBEDDINGS = torch.randn(64, 8, generator=RANDOM) + SENSITIVE
FINDINGS = torch.stack([Y, GROUP % 3 - 1], dim=1)


def frp(losses=LOSSES, group=GROUP, y=Y, **options):
    return FRPLoss(4, 2)(losses, group, y, **options)


def fcro(embeddings=EMBEDDINGS, sensitive=SENSITIVE, y=Y, fit_y=Y, **options):
    return FCROLoss().fit(SENSITIVE, fit_y)(embeddings, sensitive, y, **options)


BOTH = pytest.mark.parametrize(("penalty", "values"), [(frp, LOSSES), (fcro, EMBEDDINGS)])


def test_the_manuals_examples_narrow_their_gaps_on_every_seed_as_the_page_says():
    text = PAGE.read_text()
    assert [len(code.splitlines()) < 40 for *_, code in BLOCK.findall(text)] == [True, True]
    page = follow(PAGE)
    classified, segmented = page["classified"], page["segmented"]
    assert classified.gap["FCRO"] < 0.5 * classified.gap["plain"]
    runs = pd.DataFrame(page["runs"]).groupby("loss").faint
    assert runs.min()["FRP"] > runs.max()["plain"] + 0.05
    cells = [
        line.split("|")[2:4]
        for line in text.splitlines()
        if line[:5] in ("| pla", "| FCR", "| FRP")
    ]
    measured = np.r_[classified.loc[["plain", "FCRO"]], segmented.loc[["plain", "FRP"]]]
    assert measured == pytest.approx(np.array(cells, float), abs=0.02, rel=0.03)


@pytest.mark.parametrize("memory", [False, True])
def test_frp_is_five_times_the_variance_of_the_groups_means_within_each_class(memory):
    rows = pd.DataFrame({"loss": LOSSES, "group": GROUP, "y": Y})
    pooled = rows.groupby("group").loss.mean().var(ddof=0)
    within = rows.groupby(["group", "y"]).loss.mean().unstack().var(ddof=0).mean()
    penalty = FRPLoss(6, memory=memory)  # Two groups are absent.
    assert float(penalty(LOSSES, GROUP)) == pytest.approx(5 * pooled, rel=1e-5)
    assert float(penalty(LOSSES, GROUP, Y)) == pytest.approx(5 * within, rel=1e-5)


def test_frp_remembers_absent_groups_in_training_only():
    penalty, one = FRPLoss(4), GROUP == 0
    penalty(LOSSES, GROUP)
    memory = penalty.sums.clone()
    assert penalty.eval()(LOSSES[one], GROUP[one]) == 0
    assert torch.equal(penalty.sums, memory)
    assert penalty.train()(LOSSES[one], GROUP[one]) > 0.1


@pytest.mark.parametrize("validating", [torch.no_grad, torch.inference_mode])
def test_validation_rows_stay_out_of_frps_memory_without_a_call_of_eval(validating):
    penalty = FRPLoss(4)
    with validating():
        penalty(LOSSES.flip(0), GROUP, Y)
    assert penalty(LOSSES, GROUP, Y) == frp()


def test_a_step_that_overflows_does_not_spoil_frps_memory():
    penalty = FRPLoss(4)
    assert not penalty(LOSSES / 0, GROUP).isfinite()
    assert_close(penalty(LOSSES, GROUP), frp(y=None))


def test_unknown_and_weightless_rows_are_left_out():
    first = torch.arange(64) < 48
    expected = frp(LOSSES[:48], GROUP[:48], Y[:48])
    assert_close(frp(group=GROUP.where(first, -1)), expected)
    assert_close(frp(y=Y.where(first, -1)), expected)
    assert_close(frp(sample_weight=first), expected)
    penalty = FCROLoss(lambda_row=500).fit(SENSITIVE, Y)
    expected = penalty(EMBEDDINGS[:48], SENSITIVE[:48], Y[:48])
    assert_close(penalty(EMBEDDINGS, SENSITIVE, Y.where(first, -1)), expected)
    assert_close(penalty(EMBEDDINGS, SENSITIVE, Y, sample_weight=first), expected)


def test_fcro_takes_y_in_fit_or_in_the_call_or_in_neither():
    assert_close(fcro(y=None), fcro(y=None, fit_y=None))
    shared, own = (FCROLoss().fit(SENSITIVE, y).terms(EMBEDDINGS, SENSITIVE, Y) for y in (None, Y))
    assert shared[0] != own[0] and shared[1] == own[1]


def test_fcros_default_strength_holds_for_any_length_width_batch_size_and_prevalence():
    def row_term(embeddings, sensitive, y):
        return float(
            FCROLoss(lambda_col=0, noise_free=False).fit(sensitive)(embeddings, sensitive, y)
        )

    z, s, y = EMBEDDINGS.repeat(4, 1), SENSITIVE.repeat(4, 1), torch.arange(256) // 64
    expected = pytest.approx(row_term(z, s, y // 2), rel=1e-4)
    assert row_term(7 * z, s / 3, y // 2) == expected
    assert row_term(z.repeat(1, 3), s.repeat(1, 3), y // 2) == expected
    assert row_term(z[:128], s[:128], y[:128]) == expected
    assert row_term(z, s, y // 3) == expected


@BOTH
def test_the_scale_of_the_weights_does_not_set_the_strength(penalty, values):
    weight = 1.0 + GROUP
    assert_close(
        penalty(values, sample_weight=1000 * weight), penalty(values, sample_weight=weight)
    )
    assert_close(penalty(values, sample_weight=torch.full((64,), 1000)), penalty(values))


def test_unlabelled_rows_do_not_weaken_fcros_default():
    unknown = Y.where(torch.arange(64) < 32, -1)
    assert_close(fcro(y=unknown), fcro(EMBEDDINGS[:32], SENSITIVE[:32], Y[:32]))
    nothing = EMBEDDINGS.clone().requires_grad_()
    fcro(nothing, y=Y * 0 - 1).backward()
    assert not nothing.grad.any()


def test_fcro_may_be_fitted_where_the_sensitive_embeddings_are_made():
    with torch.inference_mode():
        sensitive = SENSITIVE.clone()
        penalty = FCROLoss().fit(sensitive, Y)
    value = penalty(EMBEDDINGS.clone().requires_grad_(), sensitive, Y)
    value.backward()
    assert value == fcro()


@pytest.mark.parametrize("y", [Y, FINDINGS])
def test_safetensors_takes_the_state(tmp_path, y):
    fitted, fresh = FCROLoss().fit(SENSITIVE, y), FCROLoss()
    safetensors.torch.save_model(nn.ModuleList([fitted, FRPLoss(4)]), tmp_path / "state")
    safetensors.torch.load_model(nn.ModuleList([fresh, FRPLoss(4)]), tmp_path / "state")
    assert_close(fresh.state_dict(), fitted.state_dict())


def test_one_logit_stands_for_two_classes():
    logit = EMBEDDINGS[:, 0]
    assert_close(fcro(logits=logit), fcro(logits=torch.stack([-logit, logit], 1) / 2))
    assert fcro(logits=logit) != fcro(logits=torch.zeros(64))


def test_several_findings_are_averaged():
    losses = torch.stack([LOSSES, LOSSES.flip(0)], dim=1)
    each = [frp(losses[:, j], y=FINDINGS[:, j]) for j in (0, 1)]
    assert_close(FRPLoss(4, n_findings=2)(losses, GROUP, FINDINGS), sum(each) / 2)
    head = EMBEDDINGS[:2]
    each = [fcro(y=y, fit_y=y, head=row[None]) for y, row in zip(FINDINGS.T, head, strict=True)]
    assert_close(fcro(y=FINDINGS, fit_y=FINDINGS, head=head), sum(each) / 2)


@BOTH
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing_but_the_inputs(penalty, values, dtype):
    low = values.to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        value = penalty(low)
    value.backward()
    assert torch.equal(value, penalty(low.float()))
    assert low.grad.isfinite().all() and low.grad.any()


@BOTH
def test_labels_may_come_as_users_hold_them(penalty, values):
    series = pd.Series(Y.numpy(), index=range(100, 164))
    for y in (Y.bool(), Y.float()[:, None], Y.to(torch.uint8), Y.tolist(), series):
        assert_close(penalty(values, y=y), penalty(values))
    assert_close(penalty(values.double()), penalty(values).double())


def test_the_state_loads_into_fresh_instances_inside_a_users_module():
    used = nn.ModuleList([FRPLoss(4, counts=[[9, 1]] * 3 + [[1, 0]]), FCROLoss().fit(SENSITIVE, Y)])
    used[0](LOSSES.flip(0), GROUP, Y)
    fresh = nn.ModuleList([FRPLoss(4), FCROLoss()])
    fresh.load_state_dict(used.state_dict())
    assert fresh[0](LOSSES, GROUP, Y) == used[0](LOSSES, GROUP, Y) != frp()
    assert fresh[1](EMBEDDINGS, SENSITIVE, Y) == fcro()


def test_the_sensitive_network_gets_no_gradient():
    sensitive = SENSITIVE.clone().requires_grad_()
    assert not FCROLoss().fit(sensitive)(EMBEDDINGS, sensitive).requires_grad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FRPLoss(0), "n_groups must be a whole number from 1"),
        (lambda: FRPLoss(4, lambda_fair=-1), "lambda_fair must be 0 or more"),
        (lambda: FRPLoss(4, counts=[1, 2, 3, 4]), r"in the shape \(4, 2\)"),
        (lambda: frp(LOSSES.mean()), "reduction='none'"),
        (lambda: frp(EMBEDDINGS), "average over a row's pixels"),
        (lambda: frp(LOSSES.numpy()), "must be a tensor"),
        (lambda: frp(group=GROUP + 1), "from 0 to 3.* holds 4.*n_groups=4"),
        (lambda: frp(group=GROUP[:5]), "the batch has 64 rows"),
        (lambda: frp(group=FINDINGS), "each combination"),
        (lambda: frp(group=["F", "M"] * 32), "pandas.factorize"),
        (lambda: frp(y=LOSSES), "leave y out for regression"),
        (lambda: frp(y=Y / 0), "holds inf"),
        (lambda: frp(sample_weight=EMBEDDINGS), "one number a row"),
        (lambda: FCROLoss(rank=2.5), "rank must be a count"),
        (lambda: FCROLoss(lambda_row="high"), "lambda_row must be 0 or more"),
        (lambda: FCROLoss(rank=8).fit(SENSITIVE), "below dim=8"),
        (lambda: FCROLoss().fit(SENSITIVE / 0), "NaN or infinite"),
        (lambda: FCROLoss().fit(SENSITIVE, LOSSES), "leave y out"),
        (lambda: FCROLoss()(EMBEDDINGS, SENSITIVE), "not fitted"),
        (lambda: fcro(EMBEDDINGS[:, :5]), "has 5 columns.* had 8"),
        (lambda: fcro(EMBEDDINGS[:, :, None]), "Pool a feature map"),
        (lambda: fcro(EMBEDDINGS[:9], y=None), "the batch has 9 rows"),
        (lambda: fcro(y=GROUP), "fit must see every class"),
        (lambda: fcro(y=torch.ones(64, 4, 4)), "For segmentation, leave y out"),
        (lambda: fcro(y=FINDINGS), "pass y to fit too"),
        (lambda: fcro(y=FINDINGS, fit_y=FINDINGS), "need head="),
        (lambda: fcro(y=FINDINGS, fit_y=FINDINGS, head=EMBEDDINGS), r"shape \(2, 8\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(("name", "loss"), [("frp", FRPLoss), ("fcro", FCROLoss)])
def test_our_estimators_train_with_these_classes(monkeypatch, name, loss):
    X, y, S = table(200)

    def scores():
        clf = fairreg.create(name, epochs=2, random_state=0)
        return clf.fit(X, y, sensitive_features=S).predict_proba(X)

    with_penalty = scores()
    monkeypatch.setattr(loss, "forward", lambda *arguments, **options: 0)
    assert (scores() != with_penalty).any()


def test_only_a_method_whose_loss_is_its_objective_answers_that_call():
    batch = fairreg.Batch(EMBEDDINGS, Y, GROUP[:, None], GROUP, torch.ones(64), torch.arange(64))
    net = nn.Linear(8, 2)
    assert_close(fairreg.ERMClassifier().loss(net, batch), nn.CrossEntropyLoss()(net(batch.x), Y))
    methods = {spec.name: fairreg.create(spec.name) for spec in fairreg.list_debiasers()}
    refusing = [
        method
        for name, method in methods.items()
        if isinstance(method, fairreg.Debiaser)
        and name not in ("erm", "coop", "cocoop", "maple", "vpt")
    ]
    assert len(refusing) >= 14
    for method in refusing:
        with pytest.raises(InputError, match="not that method's objective"):
            method.loss(net, batch)


def test_a_plugin_cannot_borrow_another_methods_partial_loss():
    class Borrowing(fairreg.Debiaser):
        def loss(self, model, batch):
            return fairreg.FCROClassifier().loss(model, batch)

    X, y, S = table(200)
    with pytest.raises(InputError, match="FCROLoss"):
        Borrowing().fit(X, y, sensitive_features=S)
