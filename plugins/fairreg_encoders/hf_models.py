"""Any Hugging Face image model as an encoder."""

import contextlib
import copy
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.utils import import_utils

from fairreg import FairregWarning
from fairreg.nn import Features
from fairreg_encoders.hf_processor import ProcessorProbe
from fairreg_encoders.preprocessing import convert
from fairreg_encoders.pretrained import PretrainedEncoder


class HuggingFaceEncoder(PretrainedEncoder):
    """``hf:facebook/dinov2-small`` or ``hf:FOLDER``. Its own output is the pooled one.

    A checkpoint is refused unless it fills the network, and all its weights but those of a head or
    a text tower are used. A repository's own code is never run.
    """

    def load(self) -> nn.Module:
        with _quietly():
            model, report = transformers.AutoModel.from_pretrained(
                self.name, dtype=torch.float32, output_loading_info=True
            )
            self.shared["processor"] = transformers.AutoImageProcessor.from_pretrained(self.name)
        self.shared["config"] = json.loads(model.config.to_json_string(use_diff=False))
        network: nn.Module = _image_tower(model)
        missing = _in_image_tower(report["missing_keys"], model)
        if missing and all(key.startswith("pooler.") for key in missing):
            # A classifier's checkpoint has none, and ours would be random.
            model.pooler, missing = None, []
        self._note_keys(missing, _dropped(report["unexpected_keys"], model))
        return network

    def mismatch(self) -> str | None:
        adapted = Path(self.name, "adapter_config.json").is_file()
        if adapted and not import_utils.is_peft_available():
            return "its adapter would be left out; merge it with PEFT's merge_and_unload and save"
        return None

    def describe(self) -> dict[str, Any]:
        network = self.network
        if code := (self.shared["config"].get("auto_map") or {}).get("AutoModel"):
            warnings.warn(
                f"{self.name} has code of its own, {code}, which is not run. Its weights are used "
                f"in transformers' {type(network).__name__}. If the two differ, load the model "
                "yourself and wrap it in fairreg.ModuleEncoder.",
                FairregWarning,
                stacklevel=2,
            )
        n_channels = getattr(network.config, "num_channels", 3)
        described = ProcessorProbe(self.shared["processor"], self.name, n_channels).describe()
        layers = {
            "mode": described.pop("mode"),
            "class_token": any(name.endswith(CLASS_TOKENS) for name in network.state_dict()),
            "unmask": network.config.model_type == "vit_mae",
        }
        return {
            **described,
            "layers": layers,
            "pooler": getattr(network, "pooler", None) is not None,
            # The whole model's, since not every image tower can be built on its own.
            "config": {k: v for k, v in self.shared["config"].items() if k not in _IRRELEVANT},
        }

    def assemble(self) -> nn.Module:
        config = transformers.AutoConfig.for_model(**self.state["config"])
        with _quietly():
            model = _image_tower(transformers.AutoModel.from_config(config))
        if not self.state["pooler"] and hasattr(model, "pooler"):
            model.pooler = None
        network: nn.Module = model
        return network

    def module(self) -> nn.Module:
        network = copy.deepcopy(self.network).requires_grad_(True)
        pooled = _Pooled(network, **self._layer_settings())
        return self.with_blocks(Features(pooled, dim=self.state["output_dim"]))


CLASS_TOKENS = ("cls_token", "class_embedding")
_IRRELEVANT = {"_name_or_path", "id2label", "label2id", "transformers_version"}
# What only pretraining uses, and tables that older versions of transformers saved.
_NOT_FEATURES = ("mask_token", "_ids", "_index", "num_batches_tracked", "attn_mask", "inv_freq")
# What follows the features in a class of the user's own. A weighted loss saves its weights too.
_HEAD = re.compile(
    r"\w*(head|classif|decoder|logit|projection|regress|loss|criterion)|fc\d*$", re.IGNORECASE
)


def _image_tower(model: Any) -> Any:
    return model.vision_model if hasattr(model, "text_model") else model


def _in_image_tower(keys: Iterable[str], model: Any) -> list[str]:
    """The keys inside the image tower's layers, by their names there. Heads and text are not."""
    parts = {_plain(key, model).partition(".")[0] for key in _image_tower(model).state_dict()}
    names = (_plain(key, model) for key in keys)
    return [name for name in names if name.partition(".")[0] in parts]


def _dropped(unexpected: Iterable[str], model: Any) -> list[str]:
    """The unused weights that may have shaped the features: all but those of heads and text."""
    keys = [key for key in unexpected if not key.endswith(_NOT_FEATURES)]
    if not keys:
        return []
    parts = {name for name, _ in model.named_children()}
    for name in model.config.architectures or ():  # A task's class names its head as it likes.
        if task := getattr(transformers, name, None):
            with contextlib.suppress(Exception), _quietly(), torch.device("meta"):
                parts |= {key.partition(".")[0] for key in task(model.config).state_dict()}
    by_part = {name: name.partition(".")[0] for name in (_plain(key, model) for key in keys)}
    strays = [name for name, part in by_part.items() if not (part in parts or _HEAD.match(part))]
    return sorted({*_in_image_tower(keys, model), *strays})


def _plain(key: str, model: Any) -> str:
    return key.removeprefix(f"{model.base_model_prefix}.").removeprefix("vision_model.")


class _Pooled(nn.Module):
    """The pooled output, or else the class token, or else the mean over positions."""

    def __init__(self, network: Any, mode: str, class_token: bool, unmask: bool) -> None:
        super().__init__()
        self.network, self.mode, self.class_token, self.unmask = network, mode, class_token, unmask
        if unmask:
            network.config.mask_ratio = 0.0

    def forward(self, x: Tensor) -> Tensor:
        inputs = {"pixel_values": convert(x, self.mode)}
        if self.unmask:
            # ViT-MAE sorts its patches by this noise, which it would otherwise draw.
            n_patches = self.network.embeddings.patch_embeddings.num_patches
            inputs["noise"] = torch.arange(n_patches, device=x.device).expand(len(x), -1)
        output = self.network(**inputs)
        pooled = getattr(output, "pooler_output", None)
        if pooled is None:
            hidden = output.last_hidden_state
            if hidden.ndim == 3:
                pooled = hidden[:, 0] if self.class_token else hidden.mean(1)
            else:
                pooled = hidden.mean((2, 3))
        features: Tensor = pooled.flatten(1)
        return features


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hide the loading report and its bar; missing weights are checked here instead."""
    logging = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
