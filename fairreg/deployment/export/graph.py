"""The ONNX graph that an export builds, with what its inputs are."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass

from fairreg import __version__
from fairreg.errors import ExportError

OPSET, IR_VERSION = 18, 8  # The oldest that torch's exporter writes without a conversion.
LARGEST_FILE = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.
OUTPUTS = ("probabilities", "decision")
ROWS = "rows"


class Graph:
    """Collects nodes. `inputs` says what the server must give for each input, by name."""

    def __init__(self) -> None:
        opsets = {"": OPSET, "ai.onnx.ml": 2}
        self._graph = ir.Graph([], [], nodes=[], opset_imports=opsets, name="model")
        self.inputs: dict[str, dict[str, Any]] = {}
        self.remarks: list[str] = []  # For the user, once the file is written.

    def input(self, wanted: str, dtype: Any, shape: Sequence[Any], **described: Any) -> ir.Value:
        """Add an input with a first axis of rows. A name that is taken gets a suffix."""
        name = wanted
        while not name or name in self.inputs or name in OUTPUTS:
            name += "_input"
        kind = "string" if dtype is str else np.dtype(dtype).name
        self.inputs[name] = {"type": kind, "shape": [ROWS, *shape], **described}
        self._graph.inputs.append(ir.val(name, data_type(dtype), [ROWS, *shape]))
        return self._graph.inputs[-1]

    def op(self, name: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
        """Add a node. Any input that is not a value of the graph is a constant."""
        values = [each if isinstance(each, ir.Value) else self.constant(each) for each in inputs]
        node = ir.node(name, values, attributes, domain=domain)
        self._graph.append(node)
        return node.outputs[0]

    def constant(self, array: Any) -> ir.Value:
        return self._store(ir.Value(const_value=ir.tensor(np.array(array, order="C"))))

    def inline(self, other: ir.Graph, argument: ir.Value) -> list[ir.Value]:
        """Move another graph into this one, with `argument` as its input. Return its outputs."""
        (parameter,), outputs, nodes = other.inputs, list(other.outputs), list(other)
        parameter.replace_all_uses_with(argument)
        weights = list(other.initializers.values())
        other.outputs.clear()
        other.initializers.clear()
        other.remove(nodes)
        for weight in weights:
            self._store(weight)
        self._graph.extend(nodes)
        return outputs

    def save(
        self, path: Path, outputs: Sequence[tuple[ir.Value, Any]], metadata: Mapping[str, Any]
    ) -> None:
        """Write only what the outputs depend on. Each comes with an example of it."""
        for value, example in outputs:
            value.dtype = data_type(example.dtype)
            value.shape = ir.Shape([ROWS, *example.shape[1:]])
            self._graph.outputs.append(value)
        model = ir.Model(
            self._graph,
            ir_version=IR_VERSION,
            producer_name="fairreg",
            producer_version=__version__,
        )
        RemoveUnusedNodesPass()(model)
        # torch notes each node's stack trace, whose paths may name a user, a study or a patient.
        ClearMetadataAndDocStringPass()(model)
        self._number_values()
        for key, entry in {**metadata, "inputs": self.inputs}.items():
            model.metadata_props[key] = json.dumps(entry, default=str)
        weights = [value.const_value for value in self._graph.initializers.values()]
        if (size := sum(tensor.nbytes for tensor in weights if tensor is not None)) > LARGEST_FILE:
            raise ExportError(
                f"its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2.1. Choose a "
                "smaller backbone."
            )
        ir.save(model, path, format="protobuf")

    def _store(self, weight: ir.Value) -> ir.Value:
        weight.name = f"\0{len(self._graph.initializers)}"
        self._graph.register_initializer(weight)
        return weight

    def _number_values(self) -> None:
        """Give inner values names that no input has, and drop what torch noted of them."""
        nodes, prefix = list(ir.traversal.RecursiveGraphIterator(self._graph)), "_"
        while any(name.startswith(prefix) for name in self.inputs):
            prefix += "_"
        made = [value for node in nodes for value in node.outputs]
        for number, value in enumerate([*self._graph.initializers.values(), *made]):
            value.name = f"{prefix}{number}"
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.type = value.shape = None
        for number, node in enumerate(nodes):
            node.name = f"{node.op_type}_{number}"
        for name, value in zip(OUTPUTS, self._graph.outputs, strict=True):
            value.name = name


def data_type(dtype: Any) -> ir.DataType:
    return ir.DataType.STRING if dtype is str else ir.DataType.from_numpy(np.dtype(dtype))
