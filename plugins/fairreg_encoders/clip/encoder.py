"""Any open_clip model as an encoder."""

import copy
import json
import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import Tensor, nn

from fairreg import Accelerated, PromptTower, VisionLanguageEncoder, active_device, mixed_precision
from fairreg.layers import Features
from fairreg_encoders.clip.text import TextPrompts, TrainableText, encode_tokens
from fairreg_encoders.clip.vision import PromptedVision
from fairreg_encoders.pretrained import PretrainedEncoder


class CLIPEncoder(PretrainedEncoder, VisionLanguageEncoder):
    """``clip:ARCH/WEIGHTS``, ``clip:hf-hub:REPO`` or ``clip:FOLDER``. WEIGHTS is a tag or a file.

    Parameters
    ----------
    name : str or open_clip model
        A ready model is copied, and never changed.
    tokenizer : callable, optional
        For a ready model whose text tower is neither CLIP's own nor Hugging Face's.
    augmentation, stretch, normalization
        As for the other pretrained encoders.
    """

    def __init__(
        self,
        name: Any = "ViT-B-16-quickgelu/openai",
        *,
        tokenizer: Callable[[list[str]], Tensor] | None = None,
        augmentation: str = "crop",
        stretch: bool = False,
        normalization: str = "own",
    ) -> None:
        super().__init__(
            name, augmentation=augmentation, stretch=stretch, normalization=normalization
        )
        self.tokenizer = tokenizer

    def load(self) -> nn.Module:
        if isinstance(self.name, nn.Module):
            return copy.deepcopy(self.name).float().cpu()
        architecture, weights = self._split_name()
        if not weights and ":" not in architecture:
            raise ValueError("name the weights too, as in clip:ViT-B-16-quickgelu/openai")
        if weights == "openai" and "quickgelu" not in architecture:
            raise ValueError(f"OpenAI's weights need the architecture {architecture}-quickgelu")
        # Without require_pretrained, open_clip logs a warning and returns random weights.
        model: nn.Module = open_clip.create_model(architecture, weights, require_pretrained=True)
        return model

    def describe(self) -> dict[str, Any]:
        config = open_clip.get_model_preprocess_cfg(self.network)
        size = config["size"]
        if "described" not in self.shared:
            named = isinstance(self.name, str)
            self.shared["described"] = {
                "dim": self.embed_text([""]).shape[1],
                "config": open_clip.get_model_config(self._split_name()[0]) if named else None,
            }
        return {
            "size": size if isinstance(size, int) else size[0],
            "mean": list(config.get("mean", open_clip.OPENAI_DATASET_MEAN)),
            "std": list(config.get("std", open_clip.OPENAI_DATASET_STD)),
            **self.shared["described"],
        }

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

    def module(self) -> nn.Module:
        return Features(
            copy.deepcopy(self.network.visual).requires_grad_(True), dim=self.state["dim"]
        )

    def backbone(self) -> nn.Module:
        visual: nn.Module = self.network.visual
        return visual

    @property
    def logit_scale(self) -> float:
        return float(self.network.logit_scale.exp())

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        if "tokenizer" not in self.shared:
            self.shared["tokenizer"] = self.tokenizer or self._find_tokenizer()
        tokens: Tensor = self.shared["tokenizer"](list(texts))
        return tokens

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        distinct, which = self.tokenize(texts).unique(dim=0, return_inverse=True)
        home, device = self.network.logit_scale.device, active_device()
        try:
            with torch.no_grad(), mixed_precision():
                network = self.network.to(device)
                parts = [encode_tokens(network, part.to(device)) for part in distinct.split(64)]
        finally:
            self.network.to(home)
        features: Tensor = torch.cat(parts).float().cpu()[which]
        return features

    def prompt_tower(
        self, class_names: Sequence[str], n_ctx: int, dim: int, phrase: str = ""
    ) -> PromptTower:
        return TextPrompts(self.network, self.tokenize, class_names, n_ctx, phrase)

    def text_module(self) -> nn.Module:
        return Accelerated(TrainableText(self.network))

    def prompted_vision(self) -> nn.Module:
        return PromptedVision(self.network.visual, self.state["dim"])

    def _split_name(self) -> tuple[str, str | None]:
        if Path(self.name).is_dir():
            return f"local-dir:{self.name}", None
        if self.name.startswith(("hf-hub:", "local-dir:")):
            return self.name, None
        architecture, _, weights = self.name.partition("/")
        return architecture, weights or None

    def _find_tokenizer(self) -> Any:
        text = getattr(self.network, "text", self.network)
        if not hasattr(text, "config"):
            known = getattr(self, "state", {}).get("config") or {}
            plain = not {"hf_tokenizer_name", "tokenizer_kwargs"} & set(known.get("text_cfg", {}))
            if not isinstance(self.name, str) or (known and plain):
                return open_clip.SimpleTokenizer(context_length=text.context_length)
        elif not isinstance(self.name, str):
            return open_clip.tokenizer.HFTokenizer(text.config.name_or_path)
        return open_clip.get_tokenizer(self._split_name()[0])

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        if isinstance(self.name, str):
            return str(super().__repr__(N_CHAR_MAX))
        return f"CLIPEncoder({type(self.name).__name__})"
