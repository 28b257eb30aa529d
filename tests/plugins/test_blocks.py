"""Features from earlier blocks, against each library's own intermediate outputs."""

import copy
import threading

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from torch.nn import functional as F

import fairreg
from fairreg import inspection
from fairreg.encoders.records import encoder_to_record
from fairreg.errors import InputError
from samples import images, manifest

X, y, S = images(24)
VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 12, "num_heads": 2}
SWIN = {"img_size": 32, "embed_dim": 8, "depths": (2, 2), "num_heads": (1, 1), "window_size": 2}
DENSENET = {"growth_rate": 4, "block_config": (2, 2, 2), "stem_type": ""}


@pytest.fixture
def from_timm(tmp_path):
    def save(architecture, arguments, **options):
        torch.manual_seed(0)
        model = timm.create_model(architecture, num_classes=0, **arguments).eval()
        model.pretrained_cfg["input_size"] = (3, 32, 32)
        timm.models.save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
        return model, prepared(fairreg.TimmEncoder(str(tmp_path), **options))

    return save


@pytest.fixture
def from_hf(tmp_path):
    def save(family, settings, **options):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **settings)
        model = transformers.AutoModel.from_config(config).eval()
        model.save_pretrained(tmp_path)
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
        return model, prepared(fairreg.HuggingFaceEncoder(str(tmp_path), **options))

    return save


def prepared(encoder):
    encoder.state = encoder.prepare(list(X))
    return encoder


def pixels(encoder):
    return encoder.transform(list(X[:3]), False)


def assert_features(encoder, *parts):
    found = encoder.backbone()(pixels(encoder))
    assert found.shape[1] == encoder.state["dim"] == encoder.module().dim
    torch.testing.assert_close(found, torch.cat(parts, 1), atol=1e-4, rtol=1e-4)


def class_and_mean(tokens, n_prefix=1):
    normed = F.layer_norm(tokens, tokens.shape[-1:])
    return torch.cat([normed[:, 0], normed[:, n_prefix:].mean(1)], 1)


def erm(encoder, **params):
    return fairreg.ERMClassifier(encoder=encoder, epochs=1, random_state=0, **params)


def test_auto_reads_every_second_of_twelve_blocks(from_hf):
    settings = {"hidden_size": 16, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
    model, encoder = from_hf("dinov2", settings)
    output = model(pixels(encoder), output_hidden_states=True)
    *earlier, last = map(class_and_mean, output.hidden_states[2::2])
    assert len(earlier) == 5
    assert_features(encoder, output.pooler_output, *earlier, last[:, 16:])


def test_register_tokens_are_no_patches(from_timm):
    model, encoder = from_timm("vit_tiny_patch16_224", VIT | {"reg_tokens": 2}, blocks=[3])
    ((patches, prefix),) = model.forward_intermediates(
        pixels(encoder), [2], return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
    )
    assert_features(encoder, class_and_mean(torch.cat([prefix, patches], 1), 3))


def test_auto_reads_the_stages_of_a_resnet(from_timm):
    model, encoder = from_timm("resnet18", {"channels": (8, 8, 16, 24)})
    stages = model.forward_intermediates(pixels(encoder), [1, 2, 3], intermediates_only=True)
    assert_features(encoder, model(pixels(encoder)), *(stage.mean((2, 3)) for stage in stages))


def test_a_residual_block_is_not_taken_for_its_convolutions(from_hf):
    settings = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 2]}
    model, encoder = from_hf("resnet", settings, blocks=[2])
    first_stage = model(pixels(encoder), output_hidden_states=True).hidden_states[1]
    assert_features(encoder, first_stage.mean((2, 3)))


def test_the_end_of_a_dense_block_gives_all_its_channels(from_timm):
    model, encoder = from_timm("densenet121", DENSENET, blocks=[2])
    names = [name for name, _ in model.features.named_children()]
    dense = model.features[: names.index("denseblock1") + 1](pixels(encoder))
    assert_features(encoder, dense.mean((2, 3)))


def test_channels_may_come_last_and_be_as_many_as_the_side(from_timm):
    model, encoder = from_timm("swin_tiny_patch4_window7_224", SWIN, blocks=[2])
    stage = model.layers[0](model.patch_embed(pixels(encoder)))
    assert stage.shape[1:] == (8, 8, 8)
    assert_features(encoder, F.layer_norm(stage, [8]).mean((1, 2)))


def test_clip_gives_its_embedding_first(clip_folder):
    model = open_clip.create_model(f"local-dir:{clip_folder}").eval()
    encoder = prepared(fairreg.CLIPEncoder(str(clip_folder)))
    output = model.visual.forward_intermediates(
        pixels(encoder), output_fmt="NLC", output_extra_tokens=True
    )
    blocks = zip(output["image_intermediates_prefix"], output["image_intermediates"], strict=True)
    *earlier, last = (class_and_mean(torch.cat(tokens, 1)) for tokens in blocks)
    assert_features(encoder, output["image_features"], *earlier, last[:, 32:])


def test_later_blocks_do_not_run(from_timm):
    encoder = from_timm("vit_tiny_patch16_224", VIT, blocks=[4, 2])[1]
    ran, network = [], encoder.backbone()
    for number, block in enumerate(encoder.find_blocks(network), 1):
        block.register_forward_pre_hook(lambda *_, number=number: ran.append(number))
    assert network(pixels(encoder)).shape == (3, 64)
    assert ran == [1, 2, 3, 4]


def test_two_threads_keep_their_own_images(from_timm):
    encoder = from_timm("vit_tiny_patch16_224", VIT)[1]
    network, (mine, theirs) = encoder.backbone(), pixels(encoder)[:2, None]
    expected, other = network(mine), threading.Thread(target=network, args=[theirs])

    def interrupt(*_):
        if other.ident is None:
            other.start()
            other.join()

    encoder.find_blocks(network)[6].register_forward_pre_hook(interrupt)
    assert torch.equal(network(mine), expected)


@pytest.mark.parametrize("blocks", ["all", 3, [], [1.5], [True], None, [0], [2, 13]])
def test_blocks_that_do_not_exist_are_refused(from_timm, blocks):
    with pytest.raises(InputError, match=r"blocks must be|numbered from 1 to 12"):
        from_timm("vit_tiny_patch16_224", VIT, blocks=blocks)


@pytest.mark.parametrize("blocks", ["auto", "last", [1, 2], range(1, 3)])
def test_a_saved_model_keeps_its_blocks(clip_folder, tmp_path, blocks):
    model = erm(fairreg.CLIPEncoder(str(clip_folder), blocks=blocks)).fit(X, y)
    model.save(tmp_path / "model")
    for given in (None, f"clip:{clip_folder}"):
        loaded = fairreg.load(tmp_path / "model", encoder=given)
        assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_file_of_this_format_from_before_blocks_opens(clip_folder, tmp_path, monkeypatch):
    def without_blocks(*arguments, **options):
        record = copy.deepcopy(encoder_to_record(*arguments, **options))
        del record["params"]["blocks"], record["state"]["taps"], record["state"]["output_dim"]
        return record

    model = erm(fairreg.CLIPEncoder(str(clip_folder), blocks="last")).fit(X, y)
    monkeypatch.setattr("fairreg.methods.storage.encoder_to_record", without_blocks)
    model.save(tmp_path / "model")
    loaded = fairreg.load(tmp_path / "model")
    assert loaded.encoder.blocks == "last"
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_prompts_see_only_the_space_of_the_text(clip_folder):
    auto, last = (
        fairreg.create(
            "coop", encoder=fairreg.CLIPEncoder(str(clip_folder), blocks=blocks), n_ctx=2, epochs=1,
            random_state=0,
        ).fit(X, y)
        for blocks in ("auto", "last")
    )  # fmt: skip
    assert auto.predict_proba(X) == pytest.approx(last.predict_proba(X), abs=1e-4)


def test_clip_without_its_last_block_has_no_text_tower(clip_folder):
    encoder = fairreg.CLIPEncoder(str(clip_folder), blocks=[1, 2])
    assert not fairreg.create("coop", encoder=encoder, epochs=1).fit(X, y).task_.clip
    with pytest.raises(InputError, match="with its last block"):
        fairreg.create("clip", encoder=encoder).fit(X, y)


@pytest.mark.parametrize(("before", "after"), [([1, 2], "auto"), ("auto", [1, 2])])
def test_the_text_tower_follows_blocks_that_change_after_a_fit(clip_folder, before, after):
    encoder = prepared(fairreg.CLIPEncoder(str(clip_folder), blocks=before))
    chosen = fairreg.resolve_encoder(encoder.set_params(blocks=after), "images", fairreg.Needs())
    assert (chosen.as_vision_language() is not None) == (after == "auto")
    assert (encoder.as_vision_language() is not None) == (before == "auto")


def test_a_subclass_with_its_own_module_does_not_ignore_blocks(from_timm):
    class Own(fairreg.TimmEncoder):
        def module(self):
            return fairreg.nn.Features(self.network, dim=16)

    name = from_timm("vit_tiny_patch16_224", VIT)[1].name
    assert prepared(Own(name)).state["taps"] == []
    with pytest.raises(InputError, match="reads no blocks"):
        prepared(Own(name, blocks=[2]))


def test_fine_tuning_reads_the_networks_own_output(clip):
    assert erm(clip, finetune=True).fit(X, y).embed(X).shape[1] == 32
    assert clip.blocks == "auto"


def test_fine_tuning_trains_the_last_block_that_runs(from_timm):
    model, encoder = from_timm("vit_tiny_patch16_224", VIT, blocks=[2, 4])
    tuned = erm(encoder, finetune="last:1", lr=0.01).fit(X, y).model_
    pairs = zip(model.blocks, encoder.find_blocks(tuned), strict=True)
    changed = [not torch.equal(old.mlp.fc1.weight, new.mlp.fc1.weight) for old, new in pairs]
    assert np.flatnonzero(changed).tolist() == [3]


@pytest.mark.parametrize(("flag", "width"), [("last", 32), ("1, 2", 128), ("2", 64)])
def test_the_command_takes_blocks(cli, clip_folder, tmp_path, flag, width):
    status, *_ = cli(
        "fit", manifest(tmp_path, 40), "--image", "path", "--target", "dx", "--positive", "ill",
        "--sensitive", "sex", "--method", "erm", "--encoder", f"clip:{clip_folder}",
        "--blocks", flag, "--set", "epochs=1", "--out", tmp_path / "model.fairreg",
    )  # fmt: skip
    assert status == 0
    assert fairreg.load(tmp_path / "model.fairreg").task_.vector_dim == width


def test_the_fast_encoder_is_a_part_of_the_default_one_on_smaller_images(tmp_path):
    settings = {"epochs": 1, "precision": "float32", "random_state": 0}
    fast = fairreg.ERMClassifier(encoder="fast", **settings).fit(X, y)
    backbone = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    pixels = fast.task_.source.transform(X[:2], False)
    with torch.no_grad():
        tokens = F.layer_norm(backbone(pixels, output_hidden_states=True).hidden_states[8], [384])
    features = fast.input_features(X[:2], projected=False)
    assert pixels.shape[2:] == (112, 112)
    assert features.shape[1] == 4 * 2 * 384
    np.testing.assert_allclose(features[:, -384:], tokens[:, 1:].mean(1), atol=1e-4)

    fast.save(tmp_path / "fast.fairreg")
    loaded = fairreg.load(tmp_path / "fast.fairreg")
    assert loaded.encoder == "fast"
    np.testing.assert_array_equal(loaded.predict_proba(X), fast.predict_proba(X))


@pytest.mark.parametrize(
    ("blocks", "pool", "last"),
    [("auto", "token", 12), ("last", "avg", 12), ([2, 4], "token", 4), ([1], "token", 1)],
)
def test_grad_cam_reads_the_tokens_that_enter_the_last_block_that_runs(
    from_timm, blocks, pool, last
):
    _, encoder = from_timm("vit_tiny_patch16_224", VIT | {"global_pool": pool}, blocks=blocks)
    layer = inspection._last_spatial_layer(encoder.backbone(), pixels(encoder))
    (name,) = (name for name, each in encoder.backbone().named_modules() if each is layer)
    assert name.endswith(f"blocks.{last - 1}.norm1")
