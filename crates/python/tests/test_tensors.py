"""Arrays and DLPack tensors of every layout and type go in, and are copied only where they must be."""

import tracemalloc
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from models import written
from onnx import TensorProto, helper

import precast
from precast._tensors import NUMPY_NAMES, numpy_type

NEGATE = written("(float[m, n] x) => (float[m, n] y) { y = Neg(x) }")
RAMP = np.arange(12, dtype=np.float32).reshape(3, 4)


@dataclass
class Foreign:
    """A tensor that has nothing but DLPack."""

    array: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


LAYOUTS = {
    "transposed": RAMP.T,
    "strided": RAMP[::2, 1::2],
    "reversed": RAMP[::-1, ::-1],
    "offset": RAMP[1:],
    "broadcast": np.broadcast_to(RAMP[0], (5, 4)),
    "empty": RAMP[:0],
    "unaligned": np.frombuffer(b"\0" + RAMP.tobytes(), np.float32, offset=1).reshape(3, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_values(layout: str) -> None:
    model, x = precast.load(NEGATE), LAYOUTS[layout]
    for given in (x, Foreign(x), x.astype(">f4"), x.data):
        np.testing.assert_array_equal(model.run({"x": given})["y"], -x, strict=True)


def bytes_copied(model: precast.Model, x: object) -> int:
    """The most that NumPy allocates during a run."""
    tracemalloc.start()
    model.run({"x": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_only_a_tensor_that_is_not_row_major_is_copied() -> None:
    model, x = precast.load(NEGATE), np.ones((1000, 500), np.float32)
    assert max(bytes_copied(model, x), bytes_copied(model, Foreign(x))) < x.nbytes / 10
    assert bytes_copied(model, x.T) >= x.nbytes


def test_every_type_goes_in_and_comes_out() -> None:
    nodes, inputs, outputs, given = [], [], [], {}
    for name in NUMPY_NAMES:
        dtype = numpy_type(name)
        code = helper.np_dtype_to_tensor_dtype(dtype)
        given[name] = np.array([1, 2 if name == "f8e8m0" else -1 if name[0] in "if" else 0]).astype(dtype)
        inputs.append(helper.make_tensor_value_info(name, code, [2]))
        nodes.append(helper.make_node("Cast", [name], [f"{name} wide"], to=TensorProto.FLOAT))
        nodes.append(helper.make_node("Concat", [name, name], [f"{name} twice"], axis=0))
        outputs += [helper.make_empty_tensor_value_info(f"{name} {form}") for form in ("wide", "twice")]
    model = helper.make_model(helper.make_graph(nodes, "types", inputs, outputs))
    found = precast.load(model.SerializeToString()).run(given)
    for name, x in given.items():
        assert found[f"{name} wide"].tolist() == x.astype(np.float32).tolist()
        assert found[f"{name} twice"].dtype == x.dtype
        assert found[f"{name} twice"].tolist() == x.tolist() * 2


def test_scalars_keep_their_rank() -> None:
    model = precast.load(written("(int64 x) => (int64 y) { y = Neg(x) }"))
    for x in (3, np.int64(3), np.array(3), np.array(3, ">i8")):
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.array(-3), strict=True)


@pytest.mark.ecosystem
def test_pytorch_tensors_go_in_and_come_out() -> None:
    import torch

    model, x = precast.load(NEGATE), torch.arange(12.0).reshape(3, 4)
    negated_lazily = torch.complex(x, x).conj().imag
    for given in (x, x.T, x[1:, ::2], x[0].expand(2, 4), x.clone().requires_grad_(), negated_lazily):
        assert torch.from_dlpack(model.run({"x": given})["y"]).equal(-given)
    assert bytes_copied(model, torch.ones(1000, 500)) < 100_000
    room = torch.zeros(3, 4)
    model.session().run_into({"x": x}, {"y": room})
    assert room.equal(-x)

    widen = precast.load(written("(bfloat16[m, n] x) => (float[m, n] y) { y = Cast<to = 1>(x) }"))
    assert widen.run({"x": x.bfloat16().T})["y"].tolist() == x.T.tolist()
    for wrong in (x.double(), x.to("meta"), x.to_sparse()):
        with pytest.raises(precast.InputError, match='input "x"'):
            model.run({"x": wrong})
