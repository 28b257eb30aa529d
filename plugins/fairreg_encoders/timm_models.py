"""Any timm model as an encoder."""

import contextlib
import copy
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
from timm.data.config import resolve_model_data_config
from torch import Tensor, nn

from fairreg.nn import Features
from fairreg_encoders.preprocessing import convert, warn_unless_square
from fairreg_encoders.pretrained import PretrainedEncoder

# The entries of a pretrained config that timm passes on to the architecture.
STRUCTURAL = ("input_size", "fixed_input_size", "tag")
# The names of classifier heads, which an encoder does without.
HEAD = re.compile(r"\w*(head|classif|aux|logits|last_linear)|fc\.", re.IGNORECASE)
# Any value makes timm build LayerScale, and the checkpoint's then replace it.
LAYER_SCALE = {"init_values": 1e-5}


class TimmEncoder(PretrainedEncoder):
    """``timm:resnet18.a1_in1k``, ``timm:hf-hub:REPO`` or ``timm:FOLDER``.

    A checkpoint is refused unless it fills the network, and all its weights but those of a head are
    used. Layer scales that its config leaves out, as UNI's does, are added. Other arguments of
    ``timm.create_model`` go under ``model_args`` in the folder's config.json.
    """

    def load(self) -> nn.Module:
        if hasattr(self, "state"):  # A saved model goes on with the network that it was fitted on.
            saved = (self.state["config"] or {}).get("model_args", {})
            return self._create({key: saved[key] for key in LAYER_SCALE if key in saved})[0]
        network, unused = self._create({})
        if any(key.endswith(".ls1.gamma") for key in unused):
            network, _ = self._create(LAYER_SCALE)
        return network

    def _create(self, arguments: dict[str, Any]) -> tuple[nn.Module, list[str]]:
        """The network with its weights, and the names of those that it has no place for."""
        name = self._full_name()
        is_timms_own = timm.models.parse_model_name(name)[0] is None
        with _recording_loads(lenient=not is_timms_own) as loads:
            network = timm.create_model(name, pretrained=True, num_classes=0, **arguments)
        missing, unexpected = loads.get(network, ([], []))
        unused = [key for key in unexpected if not HEAD.match(key)]
        if is_timms_own:
            # A few are published with a spare layer, or without a norm, which starts as constants.
            weights = network.state_dict()
            missing, unused = [key for key in missing if len(weights[key].unique()) > 1], []
        self.shared["added_arguments"] = arguments
        self._note_keys(missing, unused)
        return network, unused

    def describe(self) -> dict[str, Any]:
        config = self.network.pretrained_cfg
        data = resolve_model_data_config(self.network)
        n_channels, height, width = data["input_size"]
        # In timm 1.0.30, a config may keep three channels for a network that takes one.
        n_channels = getattr(self.network, "in_chans", n_channels)
        warn_unless_square(self.name, height, width)
        mean, std = (_three_channels(data[key], n_channels) for key in ("mean", "std"))
        described = {
            "size": width,
            "mean": mean,
            "std": std,
            "interpolation": data["interpolation"],
            "stretch": data["crop_mode"] == "squash",
            "layers": {"mode": "L" if n_channels == 1 else "RGB"},
            "architecture": config["architecture"],
            "tag": config.get("tag"),
            "config": self._source_config(),
        }
        if data["crop_mode"] == "border":
            described["fill"] = [round(255 * level) / 255 for level in mean]
        return described

    def mismatch(self) -> str | None:
        name = str(self.name)
        if "network" in self.shared:  # A repository or a folder names its tag only in its config.
            config = self.network.pretrained_cfg
            name = f"{config['architecture']}.{config.get('tag')}"
            if any("QuickGELU" in type(layer).__name__ for layer in self.network.modules()):
                return None
        twin = name.replace("_clip_", "_clip_quickgelu_")
        if twin == name or twin not in timm.list_pretrained():
            return None
        fix = f"they were trained with QuickGELU, so use timm:{twin}"
        if Path(self.name).is_dir():
            fix += "; if they were since fine-tuned with GELU, take the tag out of config.json"
        return fix

    def assemble(self) -> nn.Module:
        if not self.state["config"]:
            name = ".".join(filter(None, [self.state["architecture"], self.state["tag"]]))
            return timm.create_model(name, num_classes=0)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(self.state["config"]))
            return timm.create_model(f"local-dir:{folder}", num_classes=0)

    def module(self) -> nn.Module:
        network = copy.deepcopy(self.network).requires_grad_(True)
        dim = getattr(network, "head_hidden_size", network.num_features)
        channels = _ChannelsLast(**self._layer_settings())
        own = Features(channels, network.to(memory_format=torch.channels_last), dim=dim)
        return self.with_blocks(own)

    def _full_name(self) -> str:
        return f"local-dir:{self.name}" if Path(self.name).is_dir() else self.name

    def _source_config(self) -> dict[str, Any] | None:
        """What shapes the network in a folder's or a repository's config.json, if it has one."""
        source, place = timm.models.parse_model_name(self._full_name())
        if source is None:
            return None
        if source == "hf-hub":
            model_args = timm.models.load_model_config_from_hf(place)[2]
        else:
            model_args = json.loads(Path(place, "config.json").read_bytes()).get("model_args")
        config = self.network.pretrained_cfg
        structure = {key: config[key] for key in STRUCTURAL if key in config}
        return {
            "architecture": config["architecture"],
            "model_args": (model_args or {}) | self.shared.get("added_arguments", {}),
            "pretrained_cfg": structure | {"input_size": list(config["input_size"])},
        }


@contextlib.contextmanager
def _recording_loads(*, lenient: bool) -> Iterator[dict[nn.Module, Any]]:
    """Each network's missing and unexpected keys. Once it drops a head, timm only logs them."""
    loads, load = {}, nn.Module.load_state_dict

    def record(network: nn.Module, weights: Any, strict: bool = True, **options: Any) -> Any:
        loads[network] = load(network, weights, strict and not lenient, **options)
        # timm would log keys that are either refused, or loaded at the second try.
        return type(loads[network])([], []) if lenient else loads[network]

    with mock.patch.object(nn.Module, "load_state_dict", record):
        yield loads


def _three_channels(values: tuple[float, ...], n_channels: int) -> list[float]:
    """A grey network may have kept the statistics of the colour one that it was made from."""
    return [sum(values) / len(values)] * 3 if 1 in (n_channels, len(values)) else list(values)


class _ChannelsLast(nn.Module):
    """The network's channels, in the layout in which convolutions run fastest."""

    def __init__(self, mode: str = "RGB") -> None:
        super().__init__()
        self.mode = mode

    def forward(self, x: Tensor) -> Tensor:
        return convert(x, self.mode).contiguous(memory_format=torch.channels_last)
