"""The binding of inputs and outputs ahead of a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._buffers import DeviceBuffer
from .._tensors import Array
from ._errors import InvalidArgument
from ._options import RunOptions
from ._values import OrtValue, Tensor, at_card_address, at_host_address, copy_into, is_cuda, on_host

if TYPE_CHECKING:
    from ._session import InferenceSession


def _check_fits(name: str, dtype: object, shape: Sequence[int], destination: Tensor) -> None:
    if (dtype, tuple(shape)) != (destination.dtype, destination.shape):
        bound = f"{destination.dtype}{list(destination.shape)}"
        raise InvalidArgument(f'output "{name}" is {dtype}{list(shape)}, and is bound to {bound}')


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: InferenceSession) -> None:
        self._provider = session._provider
        self._inputs: dict[str, object] = {}
        # With "cpu" or "cuda", each run makes a new tensor there.
        self._destinations: dict[str, Tensor | str] = {}
        self._outputs: list[Tensor] = []
        # For runs straight into the destinations: a model, a session of it, and its outputs' types.
        self._direct: tuple[_native.Model, _native.Session, dict[str, object]] | None = None

    def _at_address(
        self, device_type: str, card: int, element_type: Any, shape: Sequence[int], address: int
    ) -> Tensor:
        if is_cuda(device_type):
            stream = self._provider.stream if card == self._provider.card else None
            return at_card_address(element_type, shape, address, card, stream)
        return at_host_address(element_type, shape, address)

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Has each run read an array as it then is."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Has each run read a tensor as it then is."""
        self._inputs[name] = ortvalue._tensor

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Has each run read the memory at an address, which the caller keeps alive."""
        self._inputs[name] = self._at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output in new memory, or in that at an address, which the caller keeps alive."""
        if is_cuda(device_type) and device_id != self._provider.card:
            raise InvalidArgument(
                f'output "{name}" is bound to cuda:{device_id}, and the model is on {self._provider.device}'
            )
        if buffer_ptr is None:
            self._destinations[name] = device_type
        elif element_type is None or shape is None:
            raise InvalidArgument("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self._destinations[name] = self._at_address(
                device_type, device_id, element_type, shape, buffer_ptr
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Asks for an output in a tensor of its type and shape."""
        self._destinations[name] = ortvalue._tensor

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        return [OrtValue(output) for output in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of the last run's outputs, in the order in which they were bound."""
        return [on_host(x) if isinstance(x, DeviceBuffer) else deepcopy(x) for x in self._outputs]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._destinations.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Does nothing: a run waits for the work that writes its inputs."""

    def synchronize_outputs(self) -> None:
        """Does nothing: a run has written its outputs when it returns."""

    def _run(self, session: InferenceSession, options: RunOptions | None) -> None:
        if not self._destinations:
            raise InvalidArgument("no output is bound")
        names, wanted = list(self._destinations), list(self._destinations.values())
        given = {name: x for name, x in self._destinations.items() if isinstance(x, DeviceBuffer)}
        if len(given) == len(names) and session._host_outputs.isdisjoint(names) and not self._feeds_on(given):
            self._outputs = self._run_into(session, given, options)
            return
        stays = bool(given) or any(isinstance(x, str) and x == "cuda" for x in wanted)
        run = session._run_on_device if stays and not session._host_outputs else session.run
        outputs = run(names, self._inputs, options)
        for position, (name, output, destination) in enumerate(zip(names, outputs, wanted, strict=True)):
            if isinstance(destination, str):
                outputs[position] = self._on_card(output) if destination == "cuda" else on_host(output)
            elif not isinstance(output, np.ndarray | DeviceBuffer):
                kind = "an empty optional" if output is None else "a sequence"
                raise InvalidArgument(f'output "{name}" is {kind}, and is bound to a tensor')
            else:
                _check_fits(name, output.dtype, output.shape, destination)
                copy_into(destination, output)
                outputs[position] = destination
        self._outputs = outputs

    def _on_card(self, output: Tensor) -> Tensor:
        """Uploads an array of numbers. Strings, sequences and empty optionals stay on the host."""
        if isinstance(output, np.ndarray) and not output.dtype.hasobject:
            return OrtValue.ortvalue_from_numpy(output, "cuda", self._provider.card or 0)._tensor
        return output

    def _feeds_on(self, destinations: Mapping[str, DeviceBuffer]) -> bool:
        """Whether an output is to replace an input, as a decoder's cache may."""
        inputs = [x._memory for x in self._inputs.values() if isinstance(x, DeviceBuffer)]
        return any(x._memory.overlaps(memory) for x in destinations.values() for memory in inputs)

    def _run_into(
        self, session: InferenceSession, destinations: Mapping[str, DeviceBuffer], options: RunOptions | None
    ) -> list[Tensor]:
        def run(inputs: Mapping[str, object], cancellation: _native.Cancellation | None) -> list[Tensor]:
            if self._direct is None or self._direct[0] is not session._model:
                model = session._model
                self._direct = model, model.session(), {name: dtype for name, dtype, *_ in model.outputs()}
            _, own, types = self._direct
            own.reset()
            shapes = own.run_into(inputs, list(destinations.items()), cancellation)
            for (name, destination), shape in zip(destinations.items(), shapes, strict=True):
                _check_fits(name, types.get(name, destination.dtype), shape, destination)
            return list(destinations.values())

        return session._attempt(run, self._inputs, options)
