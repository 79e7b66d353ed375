"""precast as an `onnx.backend`. This module needs the package `onnx`.

    outputs = precast.backend.prepare(onnx.load("model.onnx")).run([image])

As in `precast.onnxruntime`, a model that needs some shapes or values fixed is compiled for those
that it is given.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._compiling import Source, as_snapshot
from ._described import DescribedModel
from ._errors import DeviceError, InputError, ModelError, listed

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, object]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"{len(values)} inputs are given, and the model takes {len(names)}: {listed(names)}")
    return dict(zip(names, values, strict=True))


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: DescribedModel) -> None:
        self._model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict or a lone array. The outputs are found by position or by name."""
        outputs = self._model.model.run(_by_name([port.name for port in self._model.inputs], inputs))
        return self._outputs(*(outputs[port.name] for port in self._model.outputs))


class Backend(base.Backend):
    """The backend. This module's functions are its methods."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only `CPU` is."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto | Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model compiles. The result is kept in the cache."""
        try:
            return bool(cls.prepare(model, device))
        except (DeviceError, ModelError):
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto | Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Compiles a model, its bytes or its file. Of `kwargs`, `threads` and `artifact` are `load`'s."""
        if not cls.supports_device(device):
            raise DeviceError(f'this backend runs on "CPU", not on "{device}"')
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        file = as_snapshot(source, bool(kwargs.get("artifact")))
        return BackendRep(DescribedModel(file, kwargs.get("threads") or 0, {}))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto | Source, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> Any:
        """Prepares a model and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` or else the latest."""
        given = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        latest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", latest))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
