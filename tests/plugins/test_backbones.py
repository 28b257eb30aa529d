"""Tiny untrained models of each family, against their own library's output."""

import copy
import json
import shutil
import string

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import tokenizers
import torch
import transformers
from PIL import Image

import fairreg
from fairreg.errors import FairregWarning, WeightsError
from fairreg.io.upgrades import _upgrade_encoder, complete
from samples import DINO, RESNET, TINY_CLIP, images, save_clip

X, y, _ = images(12)
NAMES, PHRASE = ["healthy eye", "glaucoma"], "a photo of a"
PROMPTS = [f"{PHRASE} {name}." for name in NAMES]
# The two sides of a resize may round an 8-bit level differently, once in each direction.
TWO_LEVELS = 2.01 / 255


def noise(height, width):
    levels = np.random.default_rng(0).integers(64, 192, size=(height, width, 3), dtype=np.uint8)
    return Image.fromarray(levels)


# Noise shows any other filter or crop. Its sides are multiples of the models' sizes.
WIDE, TALL, SQUARE = noise(64, 128), noise(128, 64), noise(64, 64)


def prepared(encoder, rows=(SQUARE,)):
    encoder.state = json.loads(json.dumps(encoder.prepare(list(rows))))
    return encoder


def assert_same_pixels(encoder, picture, expected, margin=0):
    error = (encoder.transform([picture], False)[0] - expected).abs()
    error = error * torch.tensor(encoder.state["std"]).view(3, 1, 1)
    assert error[:, margin : -margin or None, margin : -margin or None].max() < TWO_LEVELS


def assert_same_features(found, expected, tolerance=1e-5):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() < tolerance * expected.abs().max()


def as_published(mode):
    """The `stretch` that follows a library which resizes in this mode."""
    return False if mode in ("shortest", "center") else None


def own_output(encoder, pixels):
    """The network's own output, which comes before the earlier blocks' features."""
    return encoder.backbone()(pixels)[:, : encoder.state["output_dim"]]


def features(encoder, picture):
    return own_output(encoder, encoder.transform([picture], False))


def assert_survives_without(folder, method, monkeypatch):
    """Save with all weights, delete the backbone's folder, and load."""
    expected = method.fit(X, y).predict_proba(X)
    method.save(folder.parent / "model", embed_backbone=True)
    shutil.rmtree(folder)
    monkeypatch.setenv("FAIRREG_CACHE", str(folder.parent / "another cache"))
    assert fairreg.load(folder.parent / "model").predict_proba(X) == pytest.approx(expected, 1e-5)


def erm(encoder, **params):
    return fairreg.ERMClassifier(
        encoder=encoder, epochs=1, random_state=0, precision="float32", **params
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "backbone").mkdir()
    return tmp_path / "backbone"


# open_clip

WORDS = [*PHRASE.split()[:3], "healthy", "eye", "glaucoma", ".", *string.ascii_lowercase[1:], "X"]
LAST = {"no_causal_mask": True, "pool_type": "last"}
# Each family's special tokens around a text, its padding token, and its text tower's settings.
TEXT_FAMILIES = {
    "siglip": ("$A </s>", "</s>", LAST | {"tokenizer_kwargs": {"clean": "canonicalize"}}),
    "siglip2": ("$A </s>", "<pad>", LAST | {"proj_bias": True}),
    "clipa": ("<s> $A </s>", "<pad>", LAST | {"tokenizer_kwargs": {"strip_sep_token": True}}),
    "clips": ("<s> $A </s>", "<pad>", LAST | {"tokenizer_mode": "clips"}),
    "eos pooling": ("$A </s>", "<pad>", {"pool_type": "eos", "eos_id": 1}),
    "masked padding": ("<s> $A </s>", "<pad>", LAST | {"pool_type": "first", "use_pad_mask": True}),
    "two start tokens": ("<s> <cls> $A </s>", "<pad>", LAST),
    "split placeholder": ("$A </s>", "<pad>", LAST),
    "mt5": ("$A </s>", "<pad>", {"hf_pooler_type": "mean_pooler"}),
    "roberta": ("<s> $A </s>", "<pad>", {"hf_pooler_type": "mean_pooler"}),
    "m2m_100": ("<s> $A </s>", "<pad>", {"hf_pooler_type": "cls_pooler"}),
}
TEXT_MODELS = {
    "mt5": {"d_model": 32, "d_ff": 32, "num_layers": 2, "num_heads": 2, "d_kv": 16},
    "roberta": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2},
    "m2m_100": {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1},
}


def save_text_family(folder, family):
    template, padding, settings = TEXT_FAMILIES[family]
    special = ["<pad>", "</s>", "<s>", "<cls>", "<unk>"]
    vocabulary = {word: i for i, word in enumerate(special + WORDS)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if family == "split placeholder":
        backend.normalizer = tokenizers.normalizers.Replace("X", "z X")
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[(token, vocabulary[token]) for token in special]
    )
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<cls>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token=padding, **tokens
    ).save_pretrained(folder)
    text = {"vocab_size": len(vocabulary), "context_length": 16, "hf_tokenizer_name": str(folder)}
    if family in TEXT_MODELS:
        config = transformers.AutoConfig.for_model(
            family, vocab_size=len(vocabulary), pad_token_id=0, **TEXT_MODELS[family]
        )
        transformers.AutoModel.from_config(config).save_pretrained(folder / "text")
        text |= {"hf_model_name": str(folder / "text"), "hf_proj_type": "linear"}
    text = TINY_CLIP["text_cfg"] | text | settings
    return save_clip(folder, TINY_CLIP | {"text_cfg": text, "custom_text": True})


@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_prompts_keep_the_class_name_under_every_tokenizer(folder, family):
    name = f"local-dir:{save_text_family(folder, family)}"
    model, tokenize = open_clip.create_model(name).eval(), open_clip.get_tokenizer(name)
    expected = model.encode_text(tokenize(PROMPTS))
    encoder = prepared(fairreg.CLIPEncoder(str(folder)))
    assert_same_features(encoder.embed_text(PROMPTS), expected)
    written = encoder.prompt_tower(NAMES, 4, 32, PHRASE).initial_context()
    assert_same_features(encoder.prompt_tower(NAMES, 2, 32, PHRASE)(written[:2]), expected)
    for phrase in ("", "of a", PHRASE):
        tower = encoder.prompt_tower(NAMES, 4, 32, phrase)
        assert_same_features(tower(written), expected)
        assert tower.n_random == 4 - len(phrase.split())
        assert torch.equal(tower.initial_context()[tower.n_random :], written[tower.n_random :])
    assert not torch.allclose(tower(written, [written]), expected, atol=1e-3)
    with pytest.raises(fairreg.InputError, match="Lower n_ctx"):
        encoder.prompt_tower(NAMES, 14, 32)


def test_deeper_prompts_leave_the_class_name_alone(folder):
    encoder = prepared(fairreg.CLIPEncoder(save_text_family(folder, "siglip")))
    tower, seen = encoder.prompt_tower(NAMES, 4, 32, PHRASE), []
    context, second = tower.initial_context(), encoder.network.text.transformer.resblocks[1]
    with second.register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0])):
        plain = tower(context)
    assert_same_features(tower(context, [seen[0][0, :4]])[0], plain[0])


def test_a_ready_model_with_another_vocabulary_needs_its_tokenizer(folder):
    name = f"local-dir:{save_text_family(folder, 'siglip')}"
    model, tokenize = open_clip.create_model(name).eval(), open_clip.get_tokenizer(name)
    with pytest.raises(fairreg.InputError, match="tokenizer="):
        prepared(fairreg.CLIPEncoder(model)).embed_text(PROMPTS)
    found = prepared(fairreg.CLIPEncoder(model, tokenizer=tokenize)).embed_text(PROMPTS)
    assert_same_features(found, model.encode_text(tokenize(PROMPTS)))


@pytest.mark.parametrize("method", ["clip", "cocoop"])
def test_an_embedded_model_holds_its_tokenizer(folder, monkeypatch, method):
    encoder = f"clip:{save_text_family(folder, 'siglip')}"
    method = fairreg.create(method, encoder=encoder, class_names=NAMES, epochs=1, random_state=0)
    assert_survives_without(folder, method, monkeypatch)


def save_preprocessing(folder, **preprocessing):
    save_clip(folder)
    config = {"model_cfg": TINY_CLIP, "preprocess_cfg": preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "random"])
@pytest.mark.parametrize("resize_mode", ["shortest", "squash", "longest"])
def test_images_are_resized_as_by_open_clip(folder, resize_mode, interpolation):
    name = save_preprocessing(
        folder, resize_mode=resize_mode, interpolation=interpolation, fill_color=40
    )
    model, _, reference = open_clip.create_model_and_transforms(f"local-dir:{name}")
    for source in (name, model):
        encoder = prepared(fairreg.CLIPEncoder(source, stretch=as_published(resize_mode)))
        for picture in (WIDE, TALL):
            # The library's filter also reaches the pixels beyond the centre square.
            assert_same_pixels(
                encoder, picture, reference(picture), 2 * (resize_mode == "shortest")
            )


@pytest.mark.parametrize("resize_mode", ["squash", "longest"])
def test_stretch_overrules_the_models_own_choice(folder, clip_folder, resize_mode):
    name = save_preprocessing(folder, resize_mode=resize_mode)
    for stretch in (False, True):
        found, expected = (
            prepared(fairreg.CLIPEncoder(source, stretch=stretch)).transform([WIDE], False)
            for source in (name, str(clip_folder))
        )
        assert torch.equal(found, expected)


@pytest.mark.parametrize("as_file", [False, True])
def test_deep_images_keep_their_brightness_under_any_filter(folder, clip_folder, as_file):
    rows = [np.full((40, 40), level, np.uint16) for level in (200, 3000, 9000)]
    if as_file:
        for i, pixels in enumerate(list(rows)):
            rows[i] = folder / f"{i}.png"
            Image.fromarray(pixels).save(rows[i])
    found, expected = (
        prepared(fairreg.CLIPEncoder(name), rows).transform(rows, False)
        for name in (save_preprocessing(folder, interpolation="bilinear"), str(clip_folder))
    )
    torch.testing.assert_close(found, expected)


def test_a_rotated_view_keeps_the_padded_image_whole(folder):
    name = save_preprocessing(folder, resize_mode="longest", mean=[0] * 3, std=[1] * 3)
    encoder = prepared(fairreg.CLIPEncoder(name, augmentation="rotate"))
    strip = Image.new("RGB", (64, 16), "white")
    torch.manual_seed(0)
    plain, turned = (encoder.transform([strip], augment) for augment in (False, True))
    assert not torch.equal(plain, turned)
    assert float(turned.mean()) == pytest.approx(1 / 4, abs=0.02)


def test_coca_gives_its_pooled_features_and_refuses_prompts(folder):
    config = copy.deepcopy(TINY_CLIP) | {"custom_text": True}
    config["vision_cfg"] |= {
        "attentional_pool": True,
        "attn_pooler_heads": 2,
        "output_tokens": True,
    }
    config["multimodal_cfg"] = dict(config["text_cfg"])
    config["text_cfg"] |= {"embed_cls": True, "output_tokens": True}
    encoder = prepared(fairreg.CLIPEncoder(str(save_clip(folder, config))))
    pixels = encoder.transform([SQUARE], False)
    expected = encoder.network.encode_image(pixels, normalize=False)
    assert_same_features(own_output(encoder, pixels), expected)
    with pytest.raises(fairreg.InputError, match="Prompts cannot enter"):
        encoder.prompt_tower(NAMES, 4, 32)


def test_every_open_clip_tag_is_held_to_its_activation():
    refused = 0
    for architecture, tag in open_clip.list_pretrained():
        plain, twin = architecture.removesuffix("-quickgelu"), f"{architecture}-quickgelu"
        needed = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu")
        if needed and architecture == plain:
            wrong, right = architecture, twin
        elif not needed and twin in open_clip.list_models():
            wrong, right = twin, architecture
        else:
            wrong, right = None, architecture
        assert fairreg.CLIPEncoder(f"{right}/{tag}").mismatch() is None
        if wrong:
            with pytest.raises(WeightsError, match=f"use clip:{right}/{tag}"):
                prepared(fairreg.CLIPEncoder(f"{wrong}/{tag}"))
            refused += tag != "openai"
    assert refused > 20


def test_every_timm_tag_is_held_to_its_activation():
    refused = []
    for name in timm.list_pretrained():
        notes = " ".join(timm.get_pretrained_cfg(name).notes or ())
        if "QuickGELU" in notes and "quickgelu" not in name:
            with pytest.raises(WeightsError, match=r"use timm:\w+_quickgelu_"):
                prepared(fairreg.TimmEncoder(name))
            refused.append(name)
        else:
            assert fairreg.TimmEncoder(name).mismatch() is None
    assert "vit_base_patch16_clip_224.openai" in refused


@pytest.fixture
def tagged(clip_folder, tmp_path, monkeypatch):
    """An architecture whose one published tag needs QuickGELU and squeezes its images."""
    weights = str(clip_folder / "open_clip_model.safetensors")
    tag = {"file": weights, "quick_gelu": True, "resize_mode": "squash"}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tagged", TINY_CLIP)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tagged", {"quick": tag})
    return weights


def test_a_file_that_may_lack_its_tags_settings_gets_a_warning(tagged):
    with pytest.warns(FairregWarning, match="resize_mode, quick_gelu.*clip:FOLDER"):
        prepared(fairreg.CLIPEncoder(f"Tagged/{tagged}"))


def test_a_saved_model_with_the_wrong_activation_loads_but_is_not_fitted_again(tagged, clip):
    encoder = fairreg.CLIPEncoder("Tagged/quick")
    encoder.state = prepared(copy.copy(clip)).state
    with pytest.warns(UserWarning, match="QuickGELU mismatch"):
        assert encoder.fingerprint == clip.fingerprint
    with pytest.raises(WeightsError, match="use clip:Tagged-quickgelu/quick"):
        prepared(encoder)


# timm


def save_timm(folder, architecture, model_args=None, **settings):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=0, **model_args or {})
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    config = {
        "architecture": architecture,
        **({"model_args": model_args} if model_args else {}),
        "num_classes": 0,
        "pretrained_cfg": {"input_size": [3, 32, 32], "crop_pct": 1.0} | settings,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()


def timm_transform(model):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "nearest", "lanczos"])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_images_are_resized_as_by_timm(folder, crop_mode, interpolation):
    model = save_timm(folder, "test_resnet", crop_mode=crop_mode, interpolation=interpolation)
    encoder = prepared(fairreg.TimmEncoder(folder, stretch=as_published(crop_mode)))
    for picture in (WIDE, TALL):
        expected = timm_transform(model)(picture)
        assert_same_pixels(encoder, picture, expected, 2 * (crop_mode == "center"))


def test_a_timm_model_with_one_channel_gets_grey_images(folder):
    model = save_timm(folder, "test_resnet", {"in_chans": 1}, mean=[0.4], std=[0.2])
    expected = model(timm_transform(model)(SQUARE.convert("L"))[None])
    assert_same_features(
        features(prepared(fairreg.TimmEncoder(str(folder))), SQUARE), expected, 0.01
    )


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize(
    ("architecture", "model_args", "settings"),
    [
        ("test_vit", {"img_size": 32, "depth": 2, "patch_size": 8}, {}),
        ("vit_tiny_patch16_224", {"depth": 1}, {"fixed_input_size": True}),
        # This one changes no tensor's shape, so a default network would load in silence.
        ("test_resnet", {"act_layer": "silu"}, {}),
    ],
)
def test_timm_model_args_are_saved(
    folder, monkeypatch, architecture, model_args, settings, finetune
):
    save_timm(folder, architecture, model_args, **settings)
    assert_survives_without(folder, erm(f"timm:{folder}", finetune=finetune), monkeypatch)


class UntrainedTimm(fairreg.TimmEncoder):
    def load(self):
        return timm.create_model(self.name, num_classes=0)


def test_a_timm_tag_that_shapes_the_network_is_saved():
    encoder = UntrainedTimm("qwen3_vit_306m_merge.qwen3_vl_4b")
    with torch.device("meta"):
        encoder.state = encoder.describe()
        untagged = timm.create_model("qwen3_vit_306m_merge", num_classes=0)
        assert repr(encoder.assemble()) == repr(encoder.network) != repr(untagged)


def test_a_folder_of_weights_that_need_quick_gelu_is_refused(folder):
    small = {"depth": 1, "embed_dim": 24, "img_size": 32}
    save_timm(folder, "vit_base_patch16_clip_224", small, tag="openai")
    with pytest.raises(WeightsError, match="use timm:vit_base_patch16_clip_quickgelu_224"):
        prepared(fairreg.TimmEncoder(str(folder)))
    model = save_timm(folder, "vit_base_patch16_clip_quickgelu_224", small, tag="openai")
    found = features(prepared(fairreg.TimmEncoder(str(folder))), picture := noise(32, 32))
    assert_same_features(found, model(timm_transform(model)(picture)[None]))


@pytest.mark.parametrize("finetune", [False, True])
def test_a_loaded_model_is_fitted_again_from_the_pretrained_weights(folder, tmp_path, finetune):
    save_timm(folder, "test_resnet", mean=[0.1] * 3, crop_mode="squash")
    first = erm(fairreg.TimmEncoder(str(folder)), finetune=finetune).fit(X, y)
    first.save(tmp_path / "model", embed_backbone=True)
    again = fairreg.load(tmp_path / "model").fit(X, y)
    assert again.predict_proba(X) == pytest.approx(first.predict_proba(X), abs=1e-6)


def test_a_network_that_is_random_in_eval_mode_is_refused():
    class Random(UntrainedTimm):
        def load(self):
            network = super().load()
            network.register_forward_hook(lambda _, x, z: torch.nn.functional.dropout(z))
            return network

    with pytest.raises(fairreg.InputError, match="random features, even in eval mode"):
        prepared(Random("test_resnet"))


def test_a_size_that_the_network_cannot_take_is_refused():
    with pytest.raises(fairreg.InputError, match="Leave out size=48"):
        prepared(UntrainedTimm("vit_tiny_patch16_224", size=48))


def test_a_model_of_oblong_images_gets_a_warning(folder):
    save_timm(folder, "test_resnet", input_size=[3, 64, 32])
    with pytest.warns(FairregWarning, match="64 by 32"):
        prepared(fairreg.TimmEncoder(str(folder)))


# Hugging Face

VIT = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
CONVNEXT = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}
SIDES = {"height": 32, "width": 32}
SQUASH, CENTRE = {"size": SIDES}, {"size": {"shortest_edge": 32}, "crop_size": SIDES}


def save_hf(folder, model_type, settings, processor="ViT", options=SQUASH):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    processor = getattr(transformers, f"{processor}ImageProcessor")(**options)
    processor.save_pretrained(folder)
    return model, lambda picture: processor(picture, return_tensors="pt")["pixel_values"].float()


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("ViT", SQUASH),
        ("ViT", SQUASH | {"do_normalize": False}),
        ("ViT", SQUASH | {"do_rescale": False}),
        ("ViT", SQUASH | {"rescale_factor": 1 / 127.5, "image_mean": 1.0, "image_std": 1.0}),
        ("ViT", SQUASH | {"resample": Image.Resampling.NEAREST}),
        ("DeiT", SQUASH | {"crop_size": SIDES}),
        ("Siglip", SQUASH),
        ("CLIP", CENTRE),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 1.0}),
        ("MobileNetV2", CENTRE),
        ("MobileViT", CENTRE),
        ("MobileViT", CENTRE | {"do_flip_channel_order": False}),
        ("EfficientNet", SQUASH | {"image_std": [0.47, 0.46, 0.48]}),
        ("EfficientNet", SQUASH | {"include_top": False}),
        ("EfficientNet", SQUASH | {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("Nougat", SQUASH | {"do_crop_margin": False}),
    ],
)
def test_the_network_gets_the_pixels_of_its_hugging_face_processor(folder, processor, options):
    _, process = save_hf(folder, "convnext", CONVNEXT, processor, options)
    stretch = as_published("shortest" if "shortest_edge" in options["size"] else "whole")
    encoder, seen = prepared(fairreg.HuggingFaceEncoder(str(folder), stretch=stretch)), []
    stem = next(m for m in encoder.backbone().modules() if isinstance(m, torch.nn.Conv2d))
    stem.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0]))
    full_scale = process(Image.new("RGB", (32, 32), "white")) - process(Image.new("RGB", (32, 32)))
    for picture in (WIDE, TALL):
        features(encoder, picture)
        error = (seen[-1] - process(picture)).abs() / full_scale
        # Nougat's processor, which pads, resizes twice.
        assert error[..., 2:-2, 2:-2].max() < TWO_LEVELS * (2 if processor == "Nougat" else 1)


def pooler_output(output):
    return output.pooler_output


def class_token(output):
    return output.last_hidden_state[:, 0]


def mean_token(output):
    return output.last_hidden_state.mean(1)


MOBILEVIT = {"image_size": 32, "hidden_sizes": [16, 16, 16], "initializer_range": 0.2}
EFFICIENTNET = {
    "width_coefficient": 0.25,
    "depth_coefficient": 0.25,
    "hidden_dim": 320,
    "initializer_range": 0.5,
}
SEGFORMER = {"hidden_sizes": [8, 8, 10, 16], "depths": [1] * 4, "reshape_last_stage": False}
HF_FAMILIES = {
    "vit": (VIT, "ViT", SQUASH, pooler_output),
    "vit_msn": (VIT, "ViT", SQUASH, class_token),
    "vit_mae": (VIT, "ViT", SQUASH, class_token),
    "ijepa": (VIT, "ViT", SQUASH, mean_token),
    "segformer": (SEGFORMER, "Segformer", SQUASH, mean_token),
    "siglip_vision_model": (VIT | {"vision_use_head": False}, "Siglip", SQUASH, mean_token),
    "mobilevit": (MOBILEVIT, "MobileViT", CENTRE, pooler_output),
    "efficientnet": (EFFICIENTNET, "EfficientNet", SQUASH, pooler_output),
    "clip": ({"vision_config": VIT, "text_config": TEXT}, "CLIP", CENTRE, pooler_output),
    "blip": ({"vision_config": VIT, "text_config": TEXT}, "Blip", SQUASH, pooler_output),
}


@pytest.mark.parametrize("family", HF_FAMILIES)
def test_features_are_those_of_the_hugging_face_model(folder, family):
    *description, pool = HF_FAMILIES[family]
    model, process = save_hf(folder, family, *description)
    model.config.mask_ratio = 0.0
    picture = noise(32, 32)
    expected = pool(getattr(model, "vision_model", model)(pixel_values=process(picture)))
    encoder = prepared(fairreg.HuggingFaceEncoder(str(folder)))
    assert_same_features(features(encoder, picture), expected, 1e-4)
    assert torch.equal(features(encoder, picture), features(encoder, picture))


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("family", ["vit_mae", "ijepa", "mobilevit", "clip", "blip"])
def test_hugging_face_models_are_rebuilt_from_the_file(folder, monkeypatch, family, finetune):
    save_hf(folder, family, *HF_FAMILIES[family][:3])
    assert_survives_without(folder, erm(f"hf:{folder}", finetune=finetune), monkeypatch)


def test_a_hugging_face_model_with_one_channel_gets_grey_images(folder):
    options = SQUASH | {"image_mean": [0.4], "image_std": [0.2]}
    model, process = save_hf(folder, "vit", VIT | {"num_channels": 1}, "ViT", options)
    picture = noise(32, 32)
    expected = model(process(picture.convert("L"))).pooler_output
    encoder = prepared(fairreg.HuggingFaceEncoder(str(folder)))
    assert_same_features(features(encoder, picture), expected, 0.01)


@pytest.mark.parametrize(
    ("processor", "reason"), [("Siglip2", "array of shape"), ("ImageGPT", "fails on a plain image")]
)
def test_a_processor_that_cannot_be_reproduced_is_refused(folder, processor, reason):
    save_hf(folder, "vit", VIT, processor, {})
    with pytest.raises(fairreg.InputError, match=f"{reason}.*ModuleEncoder"):
        prepared(fairreg.HuggingFaceEncoder(str(folder)))


# The whole image, and all of the weights


def small_encoder(kind, folder, clip_folder):
    if kind == "hf":
        save_hf(folder, "dinov2", VIT, "Bit", CENTRE | {"size": {"shortest_edge": 40}})
        return fairreg.HuggingFaceEncoder(str(folder), size=39)  # 7 pixels fill no patch.
    if kind == "timm":
        save_timm(folder, "test_resnet", crop_pct=0.8, interpolation="bilinear")
        return fairreg.TimmEncoder(str(folder))
    return fairreg.CLIPEncoder(str(clip_folder)) if kind == "clip" else fairreg.CNNEncoder()


@pytest.mark.parametrize("kind", ["timm", "hf", "clip", "cnn"])
def test_each_edge_of_any_shape_reaches_the_network(folder, clip_folder, kind):
    encoder = prepared(small_encoder(kind, folder, clip_folder))
    for picture in map(np.array, (WIDE, TALL, SQUARE)):
        marked = [picture.copy() for _ in range(4)]
        for turns, copy_ in enumerate(marked):
            np.rot90(copy_, turns)[:3] = 255
        plain, *others = encoder.backbone()(encoder.transform([picture, *marked], False))
        assert min((other - plain).abs().max() for other in others) > 1e-3 * plain.abs().max()


def rewrite_weights(folder, change):
    (path,) = folder.glob("*.safetensors")
    weights = change(safetensors.torch.load(path.read_bytes()))
    safetensors.torch.save_file(weights, path, {"format": "pt"})


DAMAGE = {
    "prefix": lambda weights, key: {f"net.{name}": value for name, value in weights.items()},
    "missing": lambda weights, key: {name: v for name, v in weights.items() if name != key},
    "extra": lambda weights, key: weights | {f"{key}_scale": torch.ones(1)},
    "shape": lambda weights, key: weights | {key: torch.ones(5)},
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("kind", "key"),
    [("timm", "bn1.bias"), ("hf", "layernorm.bias"), ("clip", "visual.ln_pre.bias")],
)
def test_weights_that_load_in_part_are_refused(folder, kind, key, damage):
    if kind == "timm":  # With a head to drop, timm does not insist on the other keys.
        save_timm(folder, "test_resnet", classifier="fc")
        rewrite_config(folder, num_classes=2)
    else:
        save_hf(folder, "vit", VIT) if kind == "hf" else save_clip(folder)
    rewrite_weights(folder, lambda weights: DAMAGE[damage](weights, key))
    with pytest.raises(WeightsError, match=key if damage in ("missing", "extra") else None):
        erm(f"{kind}:{folder}").fit(X, y)


def rewrite_config(folder, **entries):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | entries))


@pytest.mark.parametrize(
    ("family", "task", "key"),
    [
        ("vit", None, "register_tokens"),
        ("vit", None, "adapters.0.weight"),
        ("vit", "ImageClassification", "vit.prompts"),
        ("vit", "ImageClassification", "neck.weight"),
        ("clip", None, "vision_model.prompts"),
    ],
)
def test_weights_beside_a_hugging_face_networks_layers_are_not_dropped(folder, family, task, key):
    config = save_hf(folder, family, *HF_FAMILIES[family][:3])[0].config
    if task:
        getattr(transformers, f"AutoModelFor{task}").from_config(config).save_pretrained(folder)
    rewrite_weights(folder, lambda weights: weights | {key: torch.ones(2)})
    name = key.removeprefix("vit.").removeprefix("vision_model.")
    with pytest.raises(WeightsError, match=f"has 1 tensors .* such as {name};"):
        prepared(fairreg.HuggingFaceEncoder(str(folder)))


def test_the_layers_of_a_task_and_a_head_of_ones_own_are_left_behind(folder):
    config = save_hf(folder, "beit", VIT | {"vocab_size": 9})[0].config
    model = transformers.BeitForMaskedImageModeling(config)  # It has a norm beside its head.
    model.save_pretrained(folder)
    own = ["fc1.weight", "regressor.bias", "loss_fct.weight", "criterion.pos_weight"]
    rewrite_weights(folder, lambda weights: weights | {key: torch.ones(2) for key in own})
    encoder = prepared(fairreg.HuggingFaceEncoder(str(folder)))
    assert encoder.fingerprint == fairreg.checksum(model.beit)


def test_code_and_adapters_that_transformers_would_pass_over_are_named(folder, monkeypatch):
    save_hf(folder, "vit", VIT)
    rewrite_config(folder, auto_map={"AutoModel": "modeling.Own"})
    with pytest.warns(FairregWarning, match=r"modeling\.Own, which is not run"):
        prepared(fairreg.HuggingFaceEncoder(str(folder)))
    (folder / "adapter_config.json").write_text("{}")
    monkeypatch.setattr(transformers.utils.import_utils, "is_peft_available", lambda: False)
    with pytest.raises(WeightsError, match="adapter would be left out"):
        prepared(fairreg.HuggingFaceEncoder(str(folder)))


@pytest.mark.parametrize("classes", [0, 2])
def test_layer_scales_that_a_timm_config_leaves_out_are_loaded(folder, monkeypatch, classes):
    sizes = {"embed_dim": 24, "depth": 1, "num_heads": 2, "img_size": 32}
    model = save_timm(folder, "vit_tiny_patch16_224", sizes | {"init_values": 0.3})
    rewrite_config(folder, model_args=sizes, num_classes=classes)
    encoder = prepared(fairreg.TimmEncoder(str(folder)))
    assert_same_features(features(encoder, SQUARE), model(encoder.transform([SQUARE], False)))
    method = erm(f"timm:{folder}").fit(X, y)
    method.save(folder.parent / "by name")
    assert fairreg.load(folder.parent / "by name").embed(X) == pytest.approx(method.embed(X))
    assert_survives_without(folder, method, monkeypatch)


def test_a_model_that_was_fitted_without_its_layer_scales_keeps_its_network(folder):
    sizes = {"embed_dim": 24, "depth": 1, "num_heads": 2, "img_size": 32}
    save_timm(folder, "vit_tiny_patch16_224", sizes)
    method = erm(f"timm:{folder}").fit(X, y)
    method.save(folder.parent / "model")
    rewrite_weights(folder, lambda weights: weights | {"blocks.0.ls1.gamma": torch.zeros(24)})
    assert fairreg.load(folder.parent / "model").embed(X) == pytest.approx(method.embed(X))


@pytest.mark.parametrize(("key", "is_random"), [("conv1.0.weight", True), ("bn1.bias", False)])
def test_timms_own_weights_may_lack_only_what_is_not_random(monkeypatch, key, is_random):
    weights = timm.create_model("test_resnet").state_dict()
    del weights[key]
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: weights)
    encoder = fairreg.TimmEncoder("test_resnet")
    if is_random:
        with pytest.raises(WeightsError, match=key):
            prepared(encoder)
    else:
        assert torch.equal(encoder.network.conv1[0].weight, weights["conv1.0.weight"])


def test_a_timm_folder_may_have_any_head(folder):
    model = save_timm(folder, "test_resnet", classifier="fc")
    rewrite_config(folder, num_classes=2)
    rewrite_weights(folder, lambda weights: weights | {"fc.1.weight": torch.ones(2, 96)})
    assert fairreg.TimmEncoder(str(folder)).fingerprint == fairreg.checksum(model)


@pytest.mark.parametrize("family", ["clip", "vit"])
def test_a_hugging_face_classifier_gives_its_image_tower(folder, family):
    config = save_hf(folder, family, *HF_FAMILIES[family][:3])[0].config
    model = transformers.AutoModelForImageClassification.from_config(config)
    model.save_pretrained(folder)
    tower = model.vision_model if family == "clip" else model.vit
    encoder = prepared(fairreg.HuggingFaceEncoder(str(folder)))
    assert encoder.fingerprint == fairreg.checksum(tower)


def test_a_ready_model_reads_as_far_as_its_text_tower_can(folder):
    save_text_family(folder, "roberta")
    for file in folder.glob("tokenizer*"):
        shutil.copy(file, folder / "text")
    encoder = fairreg.CLIPEncoder(open_clip.create_model(f"local-dir:{folder}"))
    assert encoder.split_texts(["a " * 400]) == [["a " * 400]]
    assert not torch.allclose(*encoder.embed_text(["a " * 400 + "eye", "a " * 401]), 0, 1e-6)


# Models that were saved before these settings were recorded


def as_first_saved(encoder):
    """A clone with the keys that the first version wrote, which never squeezed unasked."""
    older = copy.copy(encoder)
    later = {"interpolation", "fill", "layers", "measured_prompts", "tag", "taps", "output_dim"}
    state = {k: v for k, v in encoder.state.items() if k not in later} | {"stretch": False}
    state["dim"] = encoder.state["output_dim"]
    record = _upgrade_encoder({"name": None, "params": {}, "state": state, "pretrained": True})
    older.state = complete({"encoder": record})["encoder"]["state"]
    return older


@pytest.mark.parametrize("name", [RESNET, DINO])
def test_the_default_backbones_keep_their_features(name):
    encoder = fairreg.resolve_encoder(name, "images", fairreg.Needs())
    encoder = prepared(encoder.set_params(stretch=False))
    assert encoder.state["mean"] == [0.485, 0.456, 0.406]
    assert encoder.state["std"] == [0.229, 0.224, 0.225]
    assert encoder.state["size"] == 224
    assert torch.equal(features(encoder, WIDE), features(as_first_saved(encoder), WIDE))


def test_an_older_model_keeps_its_channels_and_its_first_token(folder):
    model, _ = save_hf(folder, "ijepa", VIT, "MobileViT", CENTRE)
    encoder = prepared(fairreg.HuggingFaceEncoder(str(folder)))
    pixels = encoder.transform([WIDE], False)
    assert_same_features(own_output(encoder, pixels), mean_token(model(pixels.flip(1))))
    assert_same_features(as_first_saved(encoder).backbone()(pixels), class_token(model(pixels)))


def test_an_older_model_keeps_its_prompts(folder):
    encoder = prepared(fairreg.CLIPEncoder(str(save_text_family(folder, "siglip"))))
    written = encoder.prompt_tower(NAMES, 4, 32, PHRASE).initial_context()
    # The context came one place late, over the first word of the class name.
    expected = encoder.embed_text([f"x {PHRASE} eye", f"x {PHRASE}"])
    assert_same_features(as_first_saved(encoder).prompt_tower(NAMES, 4, 32)(written), expected)
