import copy

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

import fairreg
from fairreg.errors import WeightsError
from fairreg.nn.runtime import Runtime
from fairreg_prompts.fairclip import sinkhorn
from samples import TINY_CLIP, images, save_clip

X, y, S = images()
NAMES, PHRASE = ["healthy eye", "glaucoma"], "a photo of a"
PROMPTS = [f"{PHRASE} {name}." for name in NAMES]


def fitted(name, encoder, **params):
    settings = {"epochs": 1, "batch_size": 20, "random_state": 0, "precision": "float32"} | params
    return fairreg.create(name, encoder=encoder, **settings).fit(X, y, sensitive_features=S)


@pytest.fixture(scope="module")
def biomed_like(tmp_path_factory):
    """A timm image tower and a pretrained Hugging Face text tower, as in BiomedCLIP."""
    bert = "sentence-transformers/all-MiniLM-L6-v2"
    config = {
        "embed_dim": 32,
        "vision_cfg": {
            "timm_model_name": "test_vit",
            "timm_pool": "",
            "timm_proj": "linear",
            "image_size": 160,
        },
        "text_cfg": {
            "hf_model_name": bert,
            "hf_tokenizer_name": bert,
            "hf_proj_type": "mlp",
            "hf_pooler_type": "mean_pooler",
            "context_length": 64,
        },
    }
    folder = save_clip(tmp_path_factory.mktemp("biomed"), config)
    open_clip.tokenizer.HFTokenizer(bert).save_pretrained(folder)
    return fairreg.CLIPEncoder(str(folder))


@pytest.fixture(params=["clip", "biomed_like", "ready model", "no causal mask"])
def any_clip(request):
    if " " not in request.param:
        return request.getfixturevalue(request.param)
    torch.manual_seed(0)
    config = copy.deepcopy(TINY_CLIP)
    if request.param == "no causal mask":
        config["text_cfg"] |= {"no_causal_mask": True, "pool_type": "last"}
    return fairreg.CLIPEncoder(open_clip.CustomTextCLIP(**config))


@pytest.mark.parametrize("n_ctx", [2, 4])
def test_the_prompt_path_reproduces_encode_text(any_clip, n_ctx):
    expected = any_clip.network.encode_text(any_clip.tokenize(PROMPTS))
    tower = any_clip.prompt_tower(NAMES, n_ctx, 32, PHRASE)
    torch.testing.assert_close(tower(tower.initial_context()), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(any_clip.embed_text(PROMPTS), expected, atol=1e-5, rtol=0)


def test_the_padding_is_cut_and_an_overflow_is_refused(clip):
    assert clip.prompt_tower(["cat"], 32, 32).tokens.shape == (1, 36)
    with pytest.raises(fairreg.InputError, match="Lower n_ctx"):
        clip.prompt_tower(["cat"], 75, 32)


@pytest.mark.parametrize("name", ["frp", "cocoop", "vpt", "maple", "fairclip"])
def test_methods_run_on_a_hugging_face_text_tower(biomed_like, name):
    extra = {"fairclip": {"group_batch": 2, "blur": 0.1}}.get(name, {})
    clf = fairreg.create(name, encoder=biomed_like, epochs=1, precision="float32", **extra)
    clf.fit(X[:12], y[:12], sensitive_features=S[:12])
    assert np.isfinite(clf.predict_proba(X[:4])).all()


LONG = [f"{'the lungs are clear . ' * 40}{last}" for last in ("effusion", "normal")]


def test_the_end_of_a_long_note_counts(clip):
    (passages,) = clip.split_texts(LONG[:1])
    assert " ".join(passages).split() == LONG[0].split()
    expected = clip.network.encode_text(clip.tokenize(passages)).mean(0)
    found = clip.embed_text([*LONG, "肺" * 200])
    torch.testing.assert_close(found[0], expected, atol=1e-5, rtol=0)
    assert (found[0] - found[1]).abs().max() > 1e-3
    with pytest.raises(fairreg.InputError, match="2 of 2 texts overflow"):
        clip.tokenize(LONG)


def test_fairclip_trains_on_the_end_of_a_long_note(clip):
    method = fairreg.create("fairclip", encoder=clip, strength=0, epochs=2, lr=0.01, random_state=0)
    first, second = (
        method.fit(X[:8], [0, 1] * 4, sensitive_features=S[:8], text=[note, "clear"] * 4).embed(X)
        for note in LONG
    )
    assert abs(first - second).max() > 1e-4


def test_visual_prompts_on_rotary_positions_are_refused():
    vision = {"timm_model_name": "eva02_tiny_patch14_224", "timm_pool": "token", "image_size": 224}
    model = open_clip.CustomTextCLIP(32, vision, TINY_CLIP["text_cfg"])
    with pytest.raises(fairreg.InputError, match="rotary"):
        fairreg.VPTClassifier(encoder=fairreg.CLIPEncoder(model)).fit(X[:2], [0, 1])


def test_preprocessing_matches_open_clip(clip_folder, clip):
    _, _, reference = open_clip.create_model_and_transforms(f"local-dir:{clip_folder}")
    picture = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8)
    )
    encoder = fitted("clip", clip).task_.source
    torch.testing.assert_close(
        encoder.transform([picture], False)[0], reference(picture), atol=0.02, rtol=0
    )


def test_zero_shot_follows_the_order_of_the_classes(clip):
    forward, backward = (
        fitted("clip", clip, class_names=names).predict_proba(X) for names in (NAMES, NAMES[::-1])
    )
    assert forward == pytest.approx(backward[:, ::-1], abs=1e-6)
    assert abs(forward - backward).max() > 1e-3


def test_coop_starts_as_zero_shot_and_cocoop_as_coop(clip):
    expected = pytest.approx(fitted("clip", clip, class_names=NAMES).predict_proba(X), abs=1e-5)
    untrained = {"class_names": NAMES, "phrase": PHRASE, "n_ctx": 4, "lr": 1e-30}
    assert fitted("coop", clip, **untrained).predict_proba(X) == expected
    conditional = fitted("cocoop", clip, **untrained)
    assert conditional.predict_proba(X) != expected
    for parameter in conditional.model_.shift[-1].parameters():
        torch.nn.init.zeros_(parameter)
    assert conditional.predict_proba(X) == expected


@pytest.mark.parametrize("name", ["frp", "coop", "cocoop", "vpt", "maple", "fairclip"])
def test_clips_own_weights_never_change(clip, name):
    before = fairreg.checksum(clip.network)
    fitted(name, clip, lr=0.1, **{"fairclip": {"strength": 0}}.get(name, {}))
    assert fairreg.checksum(clip.network) == before
    assert all(parameter.grad is None for parameter in clip.network.parameters())


@pytest.mark.parametrize("depth", [1, 3])
def test_vpt_has_its_tokens_and_nothing_else(clip, depth):
    clf, lengths = fitted("vpt", clip, depth=depth, n_tokens=5), []
    assert sum(p.numel() for p in clf.model_.parameters()) == depth * 5 * 32
    last = clip.network.visual.transformer.resblocks[-1]
    with last.register_forward_hook(lambda block, inputs, output: lengths.append(output.shape[1])):
        clf.embed(X[:1])
        clip.network.encode_image(torch.zeros(1, 3, 16, 16))
    assert lengths == [17 + 5, 17]


def test_maple_has_the_published_size_on_vit_b16():
    with torch.device("meta"):
        model = open_clip.CLIP(**open_clip.get_model_config("ViT-B-16"))
        from fairreg_encoders.clip.vision import PromptedVision
        from fairreg_prompts.maple import CoupledPrompts

        tower = fairreg.PromptTower()
        defaults = fairreg.MaPLeClassifier()
        tower.width, tower.initial_context = 512, lambda: torch.zeros(defaults.n_ctx, 512)
        prompts = CoupledPrompts(PromptedVision(model.visual, 512), tower, 2, defaults.depth)
    assert sum(p.numel() for p in prompts.parameters()) == 3_555_072


def test_each_maple_prompt_reaches_both_towers(clip):
    model = fitted("maple", clip).model_
    for output in (model.text_features(), model.embed(torch.randn(2, 3, 16, 16))):
        first, deeper = torch.autograd.grad(output[:, 0].sum(), [model.context, model.deeper])
        assert all(gradient.any() for gradient in (first, *deeper))


def test_sinkhorn_is_half_the_squared_shift():
    scores = 20 + torch.randn(32, generator=torch.Generator().manual_seed(0))
    assert float(sinkhorn(scores, scores, 1e-4, 200)) == pytest.approx(0, abs=1e-4)
    assert float(sinkhorn(torch.ones(4), torch.ones(4), 1e-4, 200)) == 0
    assert float(sinkhorn(scores, scores + 2, 1e-4, 200)) == pytest.approx(2, rel=0.1)


def test_a_checkpoint_file_loads_and_gives_its_weights(clip_folder, clip, tmp_path):
    import json

    (tmp_path / "Tiny-Test.json").write_text(json.dumps(TINY_CLIP))
    open_clip.add_model_config(tmp_path / "Tiny-Test.json")
    by_file = fitted("clip", f"clip:Tiny-Test/{clip_folder}/open_clip_model.safetensors")
    assert by_file.predict_proba(X) == pytest.approx(fitted("clip", clip).predict_proba(X))


@pytest.mark.parametrize(
    "name", ["ViT-B-16", "ViT-B-16/no-such-weights", "ViT-B-16/openai", "folder"]
)
def test_missing_weights_are_never_replaced_by_random_ones(name, clip_folder, tmp_path):
    (tmp_path / "open_clip_config.json").write_text(
        (clip_folder / "open_clip_config.json").read_text()
    )
    with pytest.raises(WeightsError, match="timm:resnet18"):
        fitted("frp", f"clip:{tmp_path if name == 'folder' else name}")


def test_pretrained_clip_tells_colours():
    pictures = [Image.new("RGB", (224, 224), colour) for colour in ("blue", "red")]
    try:
        clf = fairreg.CLIPClassifier(template="a plain {} picture").fit(pictures, ["blue", "red"])
    except WeightsError as error:
        pytest.skip(f"OpenAI's CLIP cannot be downloaded here: {str(error)[:90]}")
    assert clf.predict(pictures).tolist() == ["blue", "red"]


def test_a_ready_model_that_was_trained_on_is_copied_again():
    model, (X, y, _) = open_clip.CLIP(**TINY_CLIP), images(8)
    encoder = fairreg.CLIPEncoder(model)
    first = fairreg.CLIPClassifier(encoder=encoder).fit(X, y)
    before = first.embed(X)
    torch.nn.init.normal_(model.visual.proj)
    assert not np.allclose(fairreg.CLIPClassifier(encoder=encoder).fit(X, y).embed(X), before)
    assert (first.embed(X) == before).all()


def test_float16_survives_a_first_step_that_the_scaler_skips(clip):
    X, y, S = images(90)
    clf = fairreg.FRPClassifier(
        encoder=clip, precision="float16", epochs=1, batch_size=9, random_state=0
    )
    torch.use_deterministic_algorithms(True)  # Fresh memory then holds NaN.
    try:
        assert np.isfinite(clf.fit(X, y, sensitive_features=S).predict_proba(X)).all()
    finally:
        torch.use_deterministic_algorithms(False)


def test_prompts_that_share_their_start_give_the_features_and_gradients_of_separate_ones(clip):
    names = ["edema", "no edema", "no pleural effusion", "pleural effusion", "edema"]
    tower = clip.prompt_tower(names, 4, 32, PHRASE)
    assert len(tower.tree.ids) < tower.tokens.numel() / 2
    contexts, deeper = torch.randn(3, 4, tower.width), torch.randn(4, tower.width)
    inputs, results = [contexts.requires_grad_(), deeper.requires_grad_()], []
    for tree in (tower.tree, None):
        tower.tree = tree
        features = tower(contexts, [deeper])
        results.append([features, *torch.autograd.grad(features.sin().sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_frozen_image_tower_gives_clips_features_and_leaves_clip_whole(any_clip):
    size = fitted("clip", any_clip).task_.source.state["size"]
    x, layers = torch.randn(3, 3, size, size), repr(any_clip.network)
    torch.testing.assert_close(any_clip.backbone()(x), any_clip.network.encode_image(x))
    assert repr(any_clip.network) == layers


def test_frozen_weights_are_cast_once_with_the_same_result(clip):
    runtime, x = Runtime(torch.device("cpu"), torch.bfloat16), torch.randn(3, 3, 16, 16)

    def encode(frozen):
        with runtime.active(), fairreg.mixed_precision(frozen=frozen):
            return clip.network.visual(x)

    assert torch.equal(encode(False), encode(True))
    first = list(runtime.cast_weights.values())
    encode(True)
    assert first
    assert list(map(id, first)) == list(map(id, runtime.cast_weights.values()))


@pytest.mark.parametrize("quick_gelu", [False, True])
def test_the_frozen_tower_has_the_features_and_gradients_of_the_whole_one(quick_gelu):
    model = open_clip.CLIP(**TINY_CLIP, quick_gelu=quick_gelu).eval()
    frozen, pixels = fairreg.CLIPEncoder(model).backbone(), torch.randn(2, 3, 16, 16)
    with torch.no_grad():
        torch.testing.assert_close(frozen(pixels), model.visual(pixels))
    pixels.requires_grad_()  # As for Grad-CAM.
    ours, whole = (torch.autograd.grad(net(pixels).sum(), pixels) for net in (frozen, model.visual))
    torch.testing.assert_close(ours, whole)
