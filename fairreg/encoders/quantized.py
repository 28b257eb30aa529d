"""A frozen backbone with 8-bit matrix products, under onnxruntime: ``precision="int8"``."""

import contextlib
import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairreg.encoders.cache import FeatureCache
from fairreg.errors import InputError, import_extra
from fairreg.nn.runtime import cpu_capabilities

EXTRA = "onnx"
# The latest session, by cache file and shape of a row. One is slow to open, and cannot be pickled.
_sessions: dict[tuple[Path, torch.Size], Any] = {}


@dataclass
class QuantizedBackbone:
    """Converts the backbone when it is first needed, and keeps the result beside its features."""

    backbone: nn.Module
    cache: FeatureCache

    def __call__(self, batch: Tensor) -> Tensor:
        session = self._session(batch[:1])
        # A batch would share one scale of activations, so a row would depend on its company.
        rows = [session.run(None, {"x": row.numpy()})[0] for row in batch.split(1)]
        return torch.from_numpy(np.concatenate(rows))

    def _session(self, row: Tensor) -> Any:
        key = self.cache.path, row.shape
        if (session := _sessions.get(key)) is None:
            onnxruntime = import_extra("onnxruntime", EXTRA)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            # Without these instructions, an x86 processor's quickest kernel overflows.
            if not any(map(cpu_capabilities().get, ("avx_vnni", "avx512_vnni"))):
                options.add_session_config_entry("session.x64quantprecision", "1")
            model = self._model(row, f"onnxruntime {onnxruntime.__version__} {row.shape}".encode())
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            _sessions.clear()
            _sessions[key] = session
        return session

    def _model(self, row: Tensor, key: bytes) -> bytes:
        for _, stored in self.cache.read([key]):
            return stored
        model = _quantize(self.backbone, row)
        self.cache.write([(key, model)])
        return model


def _quantize(backbone: nn.Module, row: Tensor) -> bytes:
    """Only matrix products are rounded, so a convolutional network stays in float32."""
    import_extra("onnxscript", EXTRA)
    quantization = import_extra("onnxruntime.quantization", EXTRA)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), quiet_exporter():
        try:
            program: Any = torch.onnx.export(
                backbone, (row,), input_names=["x"], dynamo=True, verbose=False
            )
            model, path = program.model_proto, Path(folder, "int8.onnx")
            del model.graph.value_info[:]  # The quantizer infers the shapes itself.
            quantization.quantize_dynamic(model, path, ["MatMul"], per_channel=True)
        except Exception as error:  # Each stage of the exporter fails in its own way.
            cause = " ".join(str(error.__cause__ or error).split())[:300]
            raise InputError(
                f"precision='int8' needs the backbone as ONNX, and torch cannot export it "
                f"({cause}). Use precision='auto'."
            ) from error
        return path.read_bytes()


@contextlib.contextmanager
def quiet_exporter() -> Iterator[None]:
    """The ONNX exporter logs its own workings, and prints the whole graph when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
