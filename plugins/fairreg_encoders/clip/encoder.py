"""Any open_clip model as an encoder."""

import copy
import json
import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import open_clip
import torch
from open_clip.transform import PreprocessCfg, merge_preprocess_dict
from torch import Tensor, nn

from fairreg import (
    Accelerated,
    Encoder,
    InputError,
    Needs,
    PromptTower,
    VisionLanguageEncoder,
    WeightsError,
    active_device,
    checksum,
    mixed_precision,
)
from fairreg.nn import Features
from fairreg_encoders.blocks import check_blocks, stops_early
from fairreg_encoders.clip import tokenizer_files, tokens
from fairreg_encoders.clip.tags import activation_mismatch, warn_about_file
from fairreg_encoders.clip.text import TextPrompts, TrainableText, encode_tokens
from fairreg_encoders.clip.vision import PromptedVision, lightened, pooled
from fairreg_encoders.preprocessing import warn_unless_square
from fairreg_encoders.pretrained import PretrainedEncoder, first_line

CLIP_VOCABULARY = 49408
LONGEST_CONTEXT = 512
RESERVED_POSITIONS = 2  # As in RoBERTa.


@dataclass(eq=False, repr=False)
class CLIPEncoder(PretrainedEncoder, VisionLanguageEncoder):
    """``clip:ARCH/WEIGHTS``, ``clip:hf-hub:REPO`` or ``clip:FOLDER``. WEIGHTS is a tag or a file.

    Parameters
    ----------
    name : str or open_clip model
        A ready model is copied, and never changed.
    tokenizer : callable, optional
        For a ready model whose text tower is neither CLIP's own nor Hugging Face's.
    blocks, augmentation, stretch, normalization
        As for the other pretrained encoders.

    Notes
    -----
    Prompt learners and zero-shot CLIP compare only the image tower's own output with the text,
    except that FRP's default reads all the `blocks`. Without its last block, the encoder has no
    text tower, and prompt learners get the learned one.

    A file of weights gets open_clip's default preprocessing, so prefer a folder with its
    ``open_clip_config.json``. A note that is too long for the text tower is split into passages.
    Its features are their mean, and FairCLIP draws one of them at each step.

    Learned prompts cannot enter CoCa's or MaMMUT's text tower, and visual prompts cannot enter a
    tower with rotary positions, such as EVA02's. Both are refused.
    """

    name: Any = "ViT-B-16-quickgelu/openai"
    _: KW_ONLY
    size: None = field(default=None, init=False)
    tokenizer: Callable[[list[str]], Tensor] | None = None

    def choose(self, kind: str, needs: Needs) -> Encoder:
        if hasattr(self, "state") and stops_early(self.state["taps"]) == self._wants_last_block():
            # The blocks were changed after a fit, whose state would speak for the next one.
            unprepared = self.__sklearn_clone__()
            del unprepared.state
            return unprepared.choose(kind, needs)
        return super().choose(kind, needs)

    def prepare(self, X: Sequence[Any]) -> dict[str, Any]:
        ready = self.name if isinstance(self.name, nn.Module) else None
        if ready and self.shared.get("given") not in (None, checksum(ready)):
            self.set_params()  # The ready model has been trained since it was copied.
        return super().prepare(X)

    def load(self) -> nn.Module:
        if isinstance(self.name, nn.Module):
            self.shared["given"] = checksum(self.name)
            return copy.deepcopy(self.name).float().cpu()
        architecture, weights = self._split_name()
        if not weights and ":" not in architecture:
            raise ValueError("name the weights too, as in clip:ViT-B-16-quickgelu/openai")
        # Without require_pretrained, open_clip logs a warning and returns random weights.
        model: nn.Module = open_clip.create_model(architecture, weights, require_pretrained=True)
        return model

    def describe(self) -> dict[str, Any]:
        given = open_clip.get_model_preprocess_cfg(self.network)
        config = merge_preprocess_dict(PreprocessCfg(), given)
        height, width = np.broadcast_to(config["size"], 2).tolist()
        warn_unless_square(self, height, width)
        described = {
            "size": height,
            "mean": np.broadcast_to(config["mean"], 3).tolist(),
            "std": np.broadcast_to(config["std"], 3).tolist(),
            # The third choice, "random", is bicubic outside of training.
            "interpolation": "bilinear" if config["interpolation"] == "bilinear" else "bicubic",
            "stretch": config["resize_mode"] == "squash",
            "measured_prompts": True,
            "config": None,
        }
        if config["resize_mode"] == "longest":
            described["fill"] = (np.broadcast_to(config["fill_color"], 3) / 255).tolist()
        if not isinstance(self.name, nn.Module):
            architecture, weights = self._split_name()
            described["config"] = open_clip.get_model_config(architecture)
            warn_about_file(architecture, weights or "")
        return described

    def mismatch(self) -> str | None:
        if isinstance(self.name, nn.Module):
            return None
        architecture, weights = self._split_name()
        return activation_mismatch(architecture, weights) if weights else None

    def assemble(self) -> nn.Module:
        # open_clip builds from a config only through a folder, and logs that it has no weights.
        root, silence = logging.getLogger("open_clip.factory"), lambda record: False
        root.addFilter(silence)
        try:
            with tempfile.TemporaryDirectory() as folder:
                config = json.dumps({"model_cfg": self.state["config"]})
                Path(folder, "open_clip_config.json").write_text(config)
                model: nn.Module = open_clip.create_model(
                    f"local-dir:{folder}", pretrained_text=False
                )
        finally:
            root.removeFilter(silence)
        return model

    def export_weights(self) -> Mapping[str, Tensor]:
        files = tokenizer_files.pack(self.shared.get("tokenizer"))
        return {**super().export_weights(), **files}

    def import_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        files = {k: v for k, v in (weights or {}).items() if k.startswith(tokenizer_files.PREFIX)}
        super().import_weights(weights and {k: v for k, v in weights.items() if k not in files})
        if files:
            self.shared["tokenizer"] = tokenizer_files.unpack(files, self.state["config"])

    def module(self) -> nn.Module:
        visual = copy.deepcopy(self.network.visual).requires_grad_(True)
        return self.with_blocks(Features(pooled(visual), dim=self.joint_dim))

    def backbone(self) -> nn.Module:
        if hasattr(self, "state") and self.state["taps"]:
            visual = lightened(self.network.visual, all_tokens=True)
            return self.with_blocks(Features(visual, dim=self.joint_dim)).eval()
        return lightened(self.network.visual)

    def as_vision_language(self) -> Self | None:
        """Without its last block, the image tower does not reach the space of the text."""
        if hasattr(self, "state"):
            return None if stops_early(self.state["taps"]) else self
        return self if self._wants_last_block() else None

    def _wants_last_block(self) -> bool:
        blocks = check_blocks(self.blocks)
        return isinstance(blocks, str) or blocks[-1] >= len(self.find_blocks(self.network.visual))

    @property
    def joint_dim(self) -> int:
        return int(self.state["output_dim"])

    @property
    def logit_scale(self) -> float:
        return float(self.network.logit_scale.exp())

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        ids = self._tokenize(texts)
        if n_long := sum(tokens.fill_the_tower(self._tokenize, texts)):
            raise InputError(
                f"{n_long} of {len(texts)} texts overflow the text tower's context of "
                f"{ids.shape[1]} tokens. Shorten them, or split them with split_texts."
            )
        return ids

    def split_texts(self, texts: Sequence[str]) -> list[list[str]]:
        return tokens.split(self._tokenize, texts)

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        by_text = self.split_texts(texts)
        distinct, which = self._tokenize(list(chain(*by_text))).unique(dim=0, return_inverse=True)
        home, device = self.network.logit_scale.device, active_device()
        try:
            with torch.no_grad(), mixed_precision(frozen=True):
                network = self.network.to(device)
                parts = [encode_tokens(network, part.to(device)) for part in distinct.split(64)]
        finally:
            self.network.to(home)
        features = torch.cat(parts).float().cpu()[which]
        return torch.stack([own.mean(0) for own in features.split(list(map(len, by_text)))])

    def prompt_tower(
        self, class_names: Sequence[str], n_ctx: int, dim: int, phrase: str = ""
    ) -> PromptTower:
        if self.as_vision_language() is None:
            return super().prompt_tower(class_names, n_ctx, dim, phrase)
        lay_out = tokens.lay_out if self._measures_prompts() else tokens.lay_out_unmeasured
        return TextPrompts(self.network, lay_out(self._tokenize, class_names, n_ctx, phrase))

    def text_module(self) -> nn.Module:
        return Accelerated(TrainableText(self.network))

    def prompted_vision(self) -> nn.Module:
        return PromptedVision(self.network.visual, self.joint_dim)

    def _tokenize(self, texts: Sequence[str]) -> Tensor:
        """Token ids, cut off at the end of the context."""
        tokenizer = self._once("tokenizer", lambda: self.tokenizer or self._find_tokenizer())
        return tokenizer(list(texts))

    def _split_name(self) -> tuple[str, str | None]:
        if Path(self.name).is_dir():
            return f"local-dir:{self.name}", None
        if self.name.startswith(("hf-hub:", "local-dir:")):
            return self.name, None
        architecture, _, weights = self.name.partition("/")
        return architecture, weights or None

    def _measures_prompts(self) -> bool:
        """If ``measured_prompts`` is off, every tokenizer is taken for CLIP's."""
        return not hasattr(self, "state") or bool(self.state["measured_prompts"])

    def _find_tokenizer(self) -> Any:
        text = getattr(self.network, "text", self.network)
        if isinstance(self.name, nn.Module):
            return self._tokenizer_of_ready_model(text)
        settings = (getattr(self, "state", {}).get("config") or {}).get("text_cfg")
        if settings and not hasattr(text, "config") and not any("tokenizer" in k for k in settings):
            return open_clip.SimpleTokenizer(context_length=text.context_length)
        try:
            return open_clip.get_tokenizer(self._split_name()[0])
        except Exception as error:  # Each hub client fails in its own way.
            raise WeightsError(
                f"Cannot load the tokenizer of {self.name!r} ({first_line(error)}). Check the "
                "connection, or that the model's folder holds its tokenizer's files."
            ) from error

    def _tokenizer_of_ready_model(self, text: Any) -> Any:
        if hasattr(text, "config"):
            # open_clip does not keep the context_length of such a tower's config.
            positions = getattr(text.config, "max_position_embeddings", LONGEST_CONTEXT)
            length = min(positions - RESERVED_POSITIONS, LONGEST_CONTEXT)
            return open_clip.tokenizer.HFTokenizer(text.config.name_or_path, length)
        if text.vocab_size != CLIP_VOCABULARY and self._measures_prompts():
            raise InputError(
                f"This model has {text.vocab_size} tokens, so its tokenizer is not CLIP's. Pass "
                "its own, as in CLIPEncoder(model, tokenizer=open_clip.get_tokenizer(ARCH))."
            )
        return open_clip.SimpleTokenizer(context_length=text.context_length)
