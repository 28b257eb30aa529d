"""Which weights of a pretrained backbone move, when, and how fast."""

import copy

import numpy as np
import pytest
import timm
import torch
from torch import nn

import fairreg
from fairreg.nn.finetuning import FineTuned
from fairreg.nn.pooling import SlicePooling
from samples import Interrupted, images

pytestmark = pytest.mark.usefixtures("short_recipes")

X, y, S = images(64)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)

    def forward(self, x):
        return x + self.norm(self.conv(x)).relu()


def network(scale=1.0):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(1, 4, 4, 4), Block(), Block(), Block(), nn.AdaptiveAvgPool2d(2)
    )
    for parameter in layers.parameters():
        parameter.data *= scale
    return layers


def fitted(name="erm", start=None, **params):
    encoder = fairreg.ModuleEncoder(start or network())
    settings = {"finetune": True, "epochs": 3, "precision": "float32", "random_state": 0} | params
    return fairreg.create(name, encoder=encoder, **settings).fit(X, y, sensitive_features=S)


def moved(model):
    """The largest change in the stem and in each block, batch norm's statistics included."""
    now = next(m for m in model.modules() if len(list(m.children())) == 5)
    return [
        max(float((a - b).abs().max()) for a, b in zip(*map(floats, pair), strict=True))
        for pair in list(zip(network(), now, strict=True))[:4]
    ]


def floats(layer):
    return [value for value in layer.state_dict().values() if value.is_floating_point()]


@pytest.mark.parametrize(
    ("name", "n_blocks"),
    [("resnet18", 8), ("vit_tiny_patch16_224", 12), ("convnext_atto", 12), ("densenet121", 58)],
)
def test_blocks_are_the_repeated_units_and_hold_every_parameter_once(name, n_blocks):
    with torch.device("meta"):
        model = timm.create_model(name, num_classes=0)
    stem, *blocks = FineTuned(model).blocks
    assert len(blocks) == n_blocks + 3 * (name == "densenet121")  # Its transitions count too.
    assert list(map(id, sum(blocks, stem))) == list(map(id, model.parameters()))


def test_each_weight_matrix_starts_a_block_where_nothing_repeats():
    layers = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.ReLU(), nn.Linear(4, 5))
    assert [len(block) for block in FineTuned(layers).blocks] == [0, 4, 2]


@pytest.mark.parametrize("name", ["erm", "fcro", "frp", "adv", "br-net"])
def test_only_the_last_blocks_change(name):
    assert [change > 0 for change in moved(fitted(name, finetune="last:2").model_)] == [0, 0, 1, 1]


def test_more_blocks_than_there_are_leave_only_the_stem():
    assert [change > 0 for change in moved(fitted(finetune="last:9").model_)] == [0, 1, 1, 1]


class ListedByKind(nn.Module):
    """As Twins does, it lists the layers that run between its blocks after all of them."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Conv2d(3, 3, 1)) for _ in range(4))
        self.stems = nn.ModuleList(nn.Sequential(nn.Conv2d(n, 3, 4, 4)) for n in (1, 3))

    def forward(self, x):
        for stem, first, second in zip(
            self.stems, self.blocks[::2], self.blocks[1::2], strict=True
        ):
            x = second(first(stem(x)))
        return x


def test_the_last_blocks_are_those_that_run_last():
    network = ListedByKind()
    clf = fairreg.ERMClassifier(encoder=fairreg.ModuleEncoder(network), finetune="last:2", epochs=1)
    clf.fit(images(4)[0], [0, 1, 0, 1])
    (tuned,) = (part for part in clf.model_.modules() if isinstance(part, ListedByKind))
    pairs = zip(network.named_parameters(), tuned.parameters(), strict=True)
    changed = {name.rpartition(".0.")[0] for (name, old), new in pairs if not torch.equal(old, new)}
    assert changed == {"blocks.2", "blocks.3"}


def test_a_partly_tuned_model_saves_and_loads(tmp_path):
    clf = fitted(finetune="last:1")
    clf.save(tmp_path / "m.fairreg")
    loaded = fairreg.load(tmp_path / "m.fairreg", encoder=fairreg.ModuleEncoder(network()))
    assert (loaded.finetune, loaded.recipe_) == ("last:1", clf.recipe_)
    np.testing.assert_array_equal(loaded.predict_proba(X), clf.predict_proba(X))


@pytest.mark.parametrize("value", ["false", "last:0", "last:two", "last", 0.5])
def test_other_values_of_finetune_are_refused(value):
    with pytest.raises(fairreg.InputError, match="finetune must be True, False or"):
        fitted(finetune=value)


class Watched(fairreg.ERMClassifier):
    def train(self, model, trainer):
        optimizer, self.seen_ = trainer.optimizer(model), []
        stem = next(model.parameters())

        def loss(batch):
            self.seen_.append((stem.detach().clone(), model.head.weight.detach().clone()))
            return self.loss(model, batch)

        trainer.run(fairreg.Step(loss, model, optimizer))
        self.rates_ = [group["initial_lr"] for group in optimizer.param_groups]


def watched(start=None, **params):
    encoder = fairreg.ModuleEncoder(start or network())
    return Watched(encoder=encoder, finetune=True, batch_size=16, epochs=3, **params).fit(X, y)


def test_the_head_trains_first_and_the_rate_falls_towards_the_input():
    clf = watched()
    (stem, head), after_an_epoch, last = clf.seen_[0], clf.seen_[4], clf.seen_[-1]
    assert torch.equal(stem, after_an_epoch[0])
    assert not torch.equal(head, after_an_epoch[1])
    assert not torch.equal(stem, last[0])
    *backbone, new = clf.rates_
    assert new == pytest.approx(1e-3)
    assert np.divide(backbone, backbone[-1]) == pytest.approx(0.3 ** np.linspace(1, 0, 4))


def test_the_backbones_rate_follows_the_size_of_its_weights_and_a_multiple_scales_all():
    plain = np.array(watched().rates_)
    assert watched(network(10)).rates_ == pytest.approx(plain * [10, 10, 10, 10, 1])
    assert watched(lr="3x").rates_ == pytest.approx(3 * plain)


def test_a_number_as_lr_holds_for_every_layer_from_the_first_step():
    clf = watched(lr=1e-4)
    assert clf.rates_ == [1e-4]
    assert not torch.equal(clf.seen_[0][0], clf.seen_[1][0])


def test_fcro_fine_tunes_one_backbone_and_gives_the_same_with_a_full_cache(empty_cache):
    passes, start = [], network()
    start.register_forward_hook(lambda *_: passes.append(torch.is_grad_enabled()))
    first, second = (fitted("fcro", start, epochs=4) for _ in range(2))
    assert sum(passes) == 2 * 4
    assert first.sensitive_variance()[0] > 0
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def backbone_of(clf):
    return clf.model_.encoder[0].state_dict()


@pytest.mark.parametrize("end_to_end", [False, True])
def test_fcros_losses_reach_the_backbone_only_end_to_end(end_to_end):
    weak, strong = (fitted("fcro", lambda_row=w, end_to_end=end_to_end) for w in (0, 3000))
    same = map(torch.equal, backbone_of(weak).values(), backbone_of(strong).values())
    assert all(same) != end_to_end
    assert min(moved(strong.model_)) > 0
    assert not torch.equal(weak.model_.head.weight, strong.model_.head.weight)


def test_fcro_resumes_above_its_fine_tuned_backbone(tmp_path, monkeypatch):
    def fit(**params):
        encoder = fairreg.ModuleEncoder(network())
        clf = Interrupted(encoder=encoder, finetune=True, epochs=3, random_state=0, **params)
        return clf.fit(X, y, sensitive_features=S, validation=0.25)

    whole = fit()
    monkeypatch.setattr(Interrupted, "calls_left", 5)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path)
    # Only the first stage's checkpoint holds the backbone.
    states = [torch.load(path)["modules"] for path in sorted(tmp_path.iterdir())]
    assert [any("conv" in name for name in state) for state in states] == [True, False]
    monkeypatch.setattr(Interrupted, "calls_left", whole.history_["epoch"].max() - 4)
    np.testing.assert_array_equal(fit(checkpoint=tmp_path).predict_proba(X), whole.predict_proba(X))


def test_selection_chooses_the_backbones_epoch_and_never_cuts_fcros_losses_short():
    rows_seen, start = [], network()
    start.register_forward_hook(lambda _, inputs, __: rows_seen.append(len(inputs[0])))
    encoder = fairreg.ModuleEncoder(start)
    clf = fairreg.FCROClassifier(encoder=encoder, finetune=True, epochs=3, selection="auc")
    history = clf.fit(X, y, sensitive_features=S, validation=0.25).history_
    assert history.dropna(subset="chosen")["run"].tolist() == [1, 1, 1]
    assert sum(rows_seen) < 6 * len(X)


def test_fcro_refuses_two_stages_with_a_live_branch():
    with pytest.raises(fairreg.InputError, match="Pass live=False"):
        fitted("fcro", preset="paper", end_to_end=False)


def test_none_as_finetune_means_frozen():
    assert fitted(finetune=None).task_.frozen


def test_a_plugins_own_rate_holds_for_every_layer_and_the_recipes_suits_the_backbone():
    class Own(fairreg.ERMClassifier):
        def train(self, model, trainer):
            self.rates_ = [g["lr"] for g in trainer.optimizer(model, lr=1e-5).param_groups]

    clf = Own(encoder=fairreg.ModuleEncoder(network()), finetune=True).fit(X, y)
    assert clf.rates_ == [1e-5]
    assert clf.recipe_.lr == pytest.approx(watched().rates_[-2])


def training(module):
    return {name for name, p in module.named_parameters() if p.requires_grad}


def test_a_volumes_pooling_trains_beside_the_last_block_and_is_not_counted_as_one():
    layers = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4), SlicePooling("attention", 2, 4))
    FineTuned(layers, 1)
    assert {name[0] for name in training(layers)} == {"1", "2"}


def test_clips_projection_trains_with_its_last_block(clip):
    found = training(FineTuned(copy.deepcopy(clip.network.visual).requires_grad_(), 1))
    assert any(name.endswith(".proj") for name in found)
    assert not any("positional_embedding" in name for name in found)


def test_a_stage_that_is_no_list_still_has_blocks():
    model = timm.create_model("regnety_002", num_classes=0)
    FineTuned(model, 2)
    assert {name[:5] for name in training(model)} == {"s4.b6", "s4.b7"}


def test_batch_norm_without_weights_stays_fixed_with_its_block():
    norms = nn.BatchNorm1d(4, affine=False), nn.BatchNorm1d(4, affine=False)
    FineTuned(nn.Sequential(nn.Linear(3, 4), norms[0], nn.Linear(4, 4), norms[1]), 1).train()
    assert [norm.training for norm in norms] == [False, True]


def test_dropout_rests_in_the_fixed_blocks_only():
    model = timm.create_model("vit_tiny_patch16_224", depth=3, drop_path_rate=0.5)
    FineTuned(model, 1).train()
    assert [{m.training for m in block.modules()} for block in model.blocks] == [
        {False}, {False}, {True}
    ]  # fmt: skip
    assert model.training


@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_nan_is_blamed_on_lr_only_in_a_stage_that_it_sets(end_to_end):
    with pytest.raises(fairreg.TrainingError, match="the weight of the method's penalty") as raised:
        fitted("fcro", lambda_row=1e300, end_to_end=end_to_end)
    assert ("Lower lr" in str(raised.value)) == end_to_end
