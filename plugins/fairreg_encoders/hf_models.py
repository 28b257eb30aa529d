"""Any Hugging Face image model as an encoder."""

import contextlib
import copy
import json
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from fairreg.layers import Features
from fairreg_encoders.pretrained import PretrainedEncoder


class HuggingFaceEncoder(PretrainedEncoder):
    """``hf:facebook/dinov2-small`` or ``hf:FOLDER``. Features are the model's pooled output."""

    def load(self) -> nn.Module:
        with _quietly():
            model, report = transformers.AutoModel.from_pretrained(
                self.name, dtype=torch.float32, output_loading_info=True
            )
            self.shared["processor"] = transformers.AutoImageProcessor.from_pretrained(self.name)
        missing = sorted(report["missing_keys"])
        if missing and all(key.startswith("pooler.") for key in missing):
            model.pooler = None  # A classifier's checkpoint has none, and ours would be random.
        elif missing:
            raise ValueError(f"the checkpoint lacks {len(missing)} tensors, such as {missing[0]}")
        network: nn.Module = model.vision_model if hasattr(model, "text_model") else model
        return network

    def describe(self) -> dict[str, Any]:
        network, processor = self.network, self.shared["processor"]
        cropped = getattr(processor, "do_center_crop", False)
        sides = dict(processor.crop_size if cropped else processor.size)
        size = sides.get("height") or sides["shortest_edge"]
        config = json.loads(network.config.to_json_string(use_diff=False))
        if "dim" not in self.shared:
            with torch.no_grad():
                self.shared["dim"] = _Pooled(network)(torch.zeros(1, 3, size, size)).shape[1]
        return {
            "size": size,
            "mean": list(processor.image_mean),
            "std": list(processor.image_std),
            "dim": self.shared["dim"],
            "pooler": getattr(network, "pooler", None) is not None,
            "config": {k: v for k, v in config.items() if k not in _IRRELEVANT},
        }

    def assemble(self) -> nn.Module:
        config = transformers.AutoConfig.for_model(**self.state["config"])
        model = transformers.AutoModel.from_config(config)
        if not self.state["pooler"]:
            model.pooler = None
        network: nn.Module = model
        return network

    def module(self) -> nn.Module:
        network = copy.deepcopy(self.network).requires_grad_(True)
        return Features(_Pooled(network), dim=self.state["dim"])


_IRRELEVANT = {"_name_or_path", "id2label", "label2id", "transformers_version"}


class _Pooled(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        output = self.network(pixel_values=x)
        pooled = getattr(output, "pooler_output", None)
        if pooled is None:
            hidden = output.last_hidden_state
            pooled = hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))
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
