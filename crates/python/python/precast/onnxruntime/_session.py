"""`InferenceSession`, and what it says of its model."""

import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

import precast

from .. import _native
from .._buffers import outputs_on_device
from .._compiling import File, Source, absolute, as_snapshot, count
from .._described import Declared, DescribedModel
from .._errors import listed
from .._tensors import NUMPY_NAMES, Array
from ._allocators import OrtMemoryInfo
from ._binding import IOBinding
from ._devices import OrtEpDevice
from ._errors import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, translated
from ._options import WEIGHTS_OF_COPY, RunOptions, SessionOptions
from ._providers import CUDA_PROVIDER, Providers, usable, warn_skipped
from ._seeds import follow_seed
from ._values import OrtValue, Tensor, contents, type_name

_T = TypeVar("_T")

_LABELS = "precast.labels."
_NO_VERSION = 2**63 - 1
_TERMINATED = "the run's options have `terminate` set"


@dataclass
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """As in `tensor(float)`."""
    shape: list[Any]
    """Each size is a number, a name or None."""

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass
class ModelMetadata:
    """What a model says of itself. An artifact keeps the producer, the description and the map."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def _node_arg(port: Declared) -> NodeArg:
    kind = type_name(NUMPY_NAMES.get(port.type or "", port.type or "undefined"))
    kind = f"seq({kind})" if port.is_sequence else kind
    shape = [] if port.is_sequence else list(port.shape or [])
    return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, shape)


def _labels(model: DescribedModel) -> dict[str, Any]:
    """The keys of each output that ONNX Runtime gives as a list of maps."""
    entries = dict(model.model.metadata())
    labels = {port.name: entries.get(_LABELS + port.name) for port in model.outputs}
    return {name: json.loads(keys) for name, keys in labels.items() if keys}


def _map_arg(name: str, labels: list[int] | list[str]) -> NodeArg:
    key = "string" if labels and isinstance(labels[0], str) else "int64"
    return NodeArg(name, f"seq(map({key},tensor(float)))", [])


def _labelled(name: str, values: Array, labels: list[int] | list[str]) -> list[dict[int | str, float]]:
    if values.ndim not in (1, 2) or values.shape[-1] != len(labels):
        raise InvalidGraph(
            f'output "{name}" has {len(labels)} labels for values of shape {list(values.shape)}'
        )
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(values).tolist()]


def _metadata(model: DescribedModel) -> ModelMetadata:
    if not (file := model.header):
        entries = {key: value for key, value in model.model.metadata() if not key.startswith(_LABELS)}
        producer, description = entries.pop("producer", ""), entries.get("description", "")
        return ModelMetadata(producer, description=description, custom_metadata_map=entries)
    return ModelMetadata(
        file["producer_name"],
        file["graph_name"],
        file["domain"],
        file["doc_string"],
        file["graph_doc_string"],
        _NO_VERSION if file["model_version"] is None else file["model_version"],
        dict(file["metadata_props"]),
    )


class InferenceSession:
    """A model, compiled through precast's cache. Any number of threads can run it at once.

    Where the model needs a shape or the value of an input fixed, a run compiles it for those that
    it is given, unless the cache has that already.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        artifact: bool = False,
        **kwargs: object,
    ) -> None:
        """Takes the path or the bytes of an ONNX or TFLite model, or the path of a `.precast` file.

        Its files are read now and never again. `artifact` is as for `precast.load`.
        """
        options = sess_options or SessionOptions()
        self._is_artifact = artifact
        file: File | None = None
        try:
            file = as_snapshot(path_or_bytes, artifact, options._weights())
            unknown = file.unknown_initialisers if isinstance(file, _native.Snapshot) else []
            if absent := [name for name in unknown if name in options._external_initializers]:
                raise precast.InputError(f"the model has no initialiser called {listed(absent)}")
            threads = count("intra_op_num_threads", max(options.intra_op_num_threads, 0))
            for provider in usable(providers or options._providers, provider_options):
                try:
                    model = DescribedModel(file, threads, options._dims, provider.device, options._functions)
                    break
                except (precast.ArtifactError, precast.DeviceError, precast.ModelError) as error:
                    if provider.card is None:
                        raise
                    warn_skipped(CUDA_PROVIDER, error, stacklevel=2)
            if options.optimized_model_filepath:
                _native.write_copy(
                    file,
                    os.fsdecode(options.optimized_model_filepath),
                    options._entries.get(WEIGHTS_OF_COPY) or None,
                )
        except precast.Error as error:
            is_unreadable = isinstance(error, precast.ModelError) and (
                file is None or not _native.onnx_header(file)
            )
            raise (InvalidProtobuf(*error.args) if is_unreadable else translated(error)) from None
        self._model, maps = model.model, _labels(model)
        self._provider, self._labels = provider, maps
        # The outputs that a run cannot leave on a card.
        self._host_outputs = maps.keys() | {
            name
            for name, dtype, _, _, *containers in self._model.outputs()
            if dtype.hasobject or any(containers)
        }
        follow_seed(self._model)
        self._output_names = [port.name for port in model.outputs]
        # ONNX Runtime's names, which some packages read.
        self._model_path = absolute(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = None if self._model_path else path_or_bytes
        self._sess_options = options
        self._providers = self.get_providers()
        self._provider_options = self.get_provider_options()
        self._inputs_meta = [_node_arg(port) for port in model.inputs]
        self._outputs_meta = [
            _map_arg(port.name, maps[port.name]) if port.name in maps else _node_arg(port)
            for port in model.outputs
        ]
        self._overridable_initializers = [_node_arg(port) for port in model.optional_inputs]
        self._model_meta = _metadata(model)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of these names, or with none, all of them. Inputs are as for `precast.Model.run`."""
        outputs: dict[str, Any] = self._attempt(self._model.run, input_feed, run_options)
        if self._labels:
            outputs |= {name: _labelled(name, outputs[name], keys) for name, keys in self._labels.items()}
        return self._chosen(outputs, output_names)

    def _attempt(
        self,
        run: Callable[[Mapping[str, object], _native.Cancellation | None], _T],
        inputs: Mapping[str, object],
        options: RunOptions | None,
    ) -> _T:
        """Does a run that `options` can stop, with ONNX Runtime's exceptions."""
        # The token is read first, so that no `terminate` can fall between the two.
        cancellation = None if options is None else options._cancellation
        if options is not None and options.terminate:
            raise Fail(_TERMINATED)
        if self._provider.card is not None and isinstance(inputs, Mapping):
            inputs = {name: contents(x) for name, x in inputs.items()}
        try:
            return run(inputs, cancellation)
        except precast.CancelledError:
            raise Fail(_TERMINATED) from None
        except precast.Error as error:
            raise translated(error) from None

    def _chosen(self, outputs: Mapping[str, _T], names: Sequence[str] | None) -> list[_T]:
        try:
            return [outputs[name] for name in names or self._output_names]
        except KeyError as name:
            raise InvalidArgument(
                f"the model has no output {name}; it has {listed(self._output_names)}"
            ) from None

    def _run_on_device(
        self, names: Sequence[str], inputs: Mapping[str, object], options: RunOptions | None
    ) -> list[Tensor]:
        outputs = self._attempt(partial(outputs_on_device, self._model), inputs, options)
        return list(self._chosen(outputs, names))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, error or "")`."""

        def work(inputs: Mapping[str, object]) -> None:
            try:
                outputs, message = self.run(output_names, inputs, run_options), ""
            except Fail as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with the outputs as `OrtValue`s."""
        inputs = {name: contents(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, inputs, run_options)]

    def io_binding(self) -> IOBinding:
        """A binding with nothing bound."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on the binding's inputs, and leaves the outputs with it."""
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs, in the model's order."""
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the model's order."""
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value already. A run that feeds some has the model compiled for that."""
        return self._overridable_initializers

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """The host's memory, for each input."""
        return [OrtMemoryInfo() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        """The host's memory, for each output."""
        return [OrtMemoryInfo() for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        """The CPU's provider, for each input."""
        return [OrtEpDevice() for _ in self._inputs_meta]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says of itself."""
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """`CUDAExecutionProvider` if the model is on a card, and `CPUExecutionProvider`."""
        return list(self._provider.options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that take effect, for each of those."""
        return self._provider.options()

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """Loads the model again, as ONNX Runtime does, if these would put it elsewhere."""
        if (provider := next(usable(providers, provider_options))) != self._provider:
            source, entries = self._model_path or self._model_bytes, list(provider.options().items())
            assert source is not None
            loaded = InferenceSession(source, self._sess_options, entries, artifact=self._is_artifact)
            vars(self).update(vars(loaded))

    def enable_fallback(self) -> None:
        """Does nothing: a run that fails is not tried on another provider."""

    def disable_fallback(self) -> None:
        """Does nothing: a run that fails is not tried on another provider."""

    def get_profiling_start_time_ns(self) -> int:
        """0, since no profile is made."""
        return 0

    def end_profiling(self) -> str:
        """An empty name, since no profile is written. `precast bench --profile` makes one."""
        return ""
