"""Write the files in `saved/` with the libraries that define their formats."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

SAVED = Path(__file__).parent / "saved"


def main() -> None:
    ramp = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    ids = np.array([[-1, 2**40]])
    np.save(SAVED / "ramp.npy", ramp)
    np.save(SAVED / "ramp-fortran.npy", np.asfortranarray(ramp))
    np.save(SAVED / "ramp-big-endian.npy", ramp.astype(">f4"))
    with open(SAVED / "ramp-version-3.npy", "wb") as file:
        np.lib.format.write_array(file, ramp, version=(3, 0))
    np.savez(SAVED / "ramp-positional.npz", ramp)
    onnx.save_tensor(numpy_helper.from_array(ramp), SAVED / "ramp-raw.pb")
    onnx.save_tensor(helper.make_tensor("", TensorProto.FLOAT, ramp.shape, ramp), SAVED / "ramp-listed.pb")

    np.savez(SAVED / "pair.npz", ids=ids, ramp=ramp)
    np.savez_compressed(SAVED / "pair-compressed.npz", ids=ids, ramp=ramp)
    safetensors.numpy.save_file({"ids": ids, "ramp": ramp}, SAVED / "pair.safetensors")

    for name, dtype, number in [
        ("i4", ml_dtypes.int4, TensorProto.INT4),
        ("i2", ml_dtypes.int2, TensorProto.INT2),
    ]:
        values = np.array([-2, -1, 0, 1, -2]).astype(dtype)
        onnx.save_tensor(numpy_helper.from_array(values), SAVED / f"{name}-raw.pb")
        onnx.save_tensor(helper.make_tensor("", number, [5], values), SAVED / f"{name}-listed.pb")

    np.save(SAVED / "dict.npy", np.array({"ramp": 1}, dtype=object))
    np.save(SAVED / "text.npy", np.array(["seven"]))
    np.save(SAVED / "bf16.npy", np.ones(2, ml_dtypes.bfloat16))


if __name__ == "__main__":
    main()
