"""A `Debiaser` in the graph: its encoder's preprocessing, and its networks by torch's exporter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from fairreg.data.images import read_image
from fairreg.data.inputs import as_inputs
from fairreg.deployment.export.graph import OPSET, Graph
from fairreg.deployment.export.images import ImageInput
from fairreg.deployment.export.tables import PLAIN_NUMBER, Feed, TableInput
from fairreg.deployment.export.tracing import Traced, tracing
from fairreg.encoders.base import Encoder, describe_encoder
from fairreg.encoders.image import ImageEncoder
from fairreg.encoders.quantized import quiet_exporter
from fairreg.encoders.table import TableEncoder
from fairreg.errors import ExportError
from fairreg.methods.debiaser import Debiaser
from fairreg.metrics.logistic import softmax
from fairreg.nn.runtime import INT8
from fairreg.training.task import Task


class ArrayInput:
    """``image``, in the type and shape of the training rows, for an encoder's own module."""

    def __init__(self, graph: Graph, task: Task) -> None:
        form = task.row_form or {"shape": []}
        self.from_files, self.shape = "dtype" not in form, form["shape"]
        self.dtype = np.uint8 if form.get("dtype", "uint8") == "uint8" else np.float32
        self.encoded = Traced.input(graph, "image", self.dtype, self.shape)
        self.invalid: list[Traced] = []

    def made_up(self, n_rows: int, rng: np.random.Generator) -> list[Any]:
        top = 256 if self.dtype == np.uint8 else 1
        return list(rng.uniform(0, top, (4, *self.shape)).astype(self.dtype))

    def read(self, X: Any) -> tuple[Any, Iterator[Feed]]:
        inputs = as_inputs(X, keep_items=True)
        rows = map(read_image, inputs.rows) if self.from_files else inputs.rows
        return inputs, ({"image": np.array(row, self.dtype)[None]} for row in rows)


def trace_debiaser(graph: Graph, model: Debiaser, *, with_features: bool) -> tuple[Any, Any, Any]:
    """Its input, its `predict_proba`, and if they are wanted and it has any, `input_features`."""
    task = model.task_
    if model.precision == INT8 and task.kind != "table":
        raise ExportError(
            "it reads features that are rounded to 8 bits, and the file would decide some patients "
            "otherwise. Fit it again with precision='float32'."
        )
    with tracing():
        source, encoded, transform = _trace_encoder(graph, task)
    with_features &= bool(task.vector_dim) or hasattr(model.model_, "embed")
    logits, *features = _inline(_Deployed(model, transform, with_features), encoded)
    with tracing():
        probabilities = (expit if task.findings else softmax)(logits.astype(np.float64))
    return source, probabilities, next(iter(features), None)


def _trace_encoder(graph: Graph, task: Task) -> tuple[Any, Traced, nn.Module]:
    """The input, what the graph makes of it, and the module that finishes its `transform`."""
    encoder, matrix = task.source, None if task.columns else "X"
    if task.kind == "volumes" or encoder.takes == "volumes":
        raise ExportError("it takes volumes, whose slices are chosen and windowed in Python.")
    own = encoder.export_transform() if _describes(encoder, "export_transform") else None
    if own is not None and task.n_columns is not None:
        table = TableInput(graph, task.columns, [PLAIN_NUMBER] * task.n_columns, matrix)
        return table, table.numbers, own
    if own is not None:
        array = ArrayInput(graph, task)
        return array, array.encoded, own
    if isinstance(encoder, TableEncoder) and type(encoder).transform is TableEncoder.transform:
        table = TableInput(graph, task.columns, encoder.state["columns"], matrix)
        return table, table.encode(table.columns), nn.Identity()
    if isinstance(encoder, ImageEncoder) and _describes(encoder, "resizing"):
        image = ImageInput(graph, encoder)
        return image, image.encoded, nn.Identity()
    raise ExportError(
        f"its encoder {describe_encoder(encoder)} prepares rows with a Python transform, which a "
        "file cannot hold. Move that work into its network, or see Encoder.export_transform."
    )


def _describes(encoder: Encoder, hook: str) -> bool:
    """Whether a method still speaks for the preprocessing: no subclass has changed that since."""
    for each in type(encoder).__mro__:
        if hook in vars(each):
            return True
        if vars(each).keys() & {"transform", "unit_square", "read_pixels"}:
            return False
    return False


class _Deployed(nn.Module):
    def __init__(self, model: Debiaser, transform: nn.Module, with_features: bool) -> None:
        super().__init__()
        self.fixed = nn.Sequential(transform, model.task_.fixed_layers())
        self.network: Any = model.model_
        self.with_features, self.on_vectors = with_features, bool(model.task_.vector_dim)

    def forward(self, rows: Tensor) -> tuple[Tensor, ...]:
        x = self.fixed(rows)
        if not self.with_features:
            return (self.network(x),)
        return self.network(x), x.flatten(1).clone() if self.on_vectors else self.network.embed(x)


def _inline(module: nn.Module, rows: Traced) -> list[Traced]:
    example = (torch.from_numpy(np.ones(rows.shape, rows.dtype)),)
    try:
        with torch.no_grad(), quiet_exporter():
            outputs = module(*example)
            open_rows = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.export.export(module, example, dynamic_shapes=open_rows, strict=False)
            exported = torch.onnx.export(program, dynamo=True, opset_version=OPSET, verbose=False)
    except Exception as error:  # Each stage of the exporter fails in its own way.
        cause = error.__cause__ or error
        raise ExportError(
            f"torch cannot export its network ({' '.join(str(cause).split())[:300]}). A forward "
            "pass must not branch on its input's values or leave torch, and must use x.shape[0] "
            "in place of len(x)."
        ) from error
    assert exported is not None
    values = rows.graph.inline(exported.model.graph, rows.value)
    return [
        Traced(rows.graph, *pair) for pair in zip(values, map(Tensor.numpy, outputs), strict=True)
    ]
