"""CLBlast as a worker of the benchmark, for a model of matrix products that share their input.

ENGINE is `moving@NAME` or `resident@NAME`, where NAME is what OpenCL calls the device. The weights stay
on the device. A moving run uploads the input and downloads the results, and a resident one only waits.
Of CLBlast's ways to compute a product, the fastest is used.
"""

import ctypes
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_ulong, c_void_p
from functools import partial
from typing import Any

import numpy as np
import onnx

from .workers import median_ms, serve

opencl, clblast = ctypes.CDLL("libOpenCL.so.1"), ctypes.CDLL("libclblast.so.1")

ALL_DEVICES, DEVICE_NAME, READ_WRITE, COPY_HOST_MEMORY = 0xFFFFFFFF, 0x102B, 1, 32
ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112
ZERO = c_size_t(0)


def call(function: Any, *arguments: object) -> None:
    if status := function(*arguments):
        raise RuntimeError(f"{function.__name__} gave {status}")


def create(function: Any, *arguments: object) -> c_void_p:
    function.restype, status = c_void_p, c_int()
    handle = c_void_p(function(*arguments, byref(status)))
    if status.value:
        raise RuntimeError(f"{function.__name__} gave {status.value}")
    return handle


def handles(function: Any, *arguments: object) -> list[c_void_p]:
    """What a function lists, which is nothing for a platform with no device."""
    found, count = (c_void_p * 64)(), c_uint()
    function(*arguments, len(found), found, byref(count))
    return [c_void_p(handle) for handle in found[: count.value]]


def find_device(description: str) -> c_void_p:
    for platform in handles(opencl.clGetPlatformIDs):
        for device in handles(opencl.clGetDeviceIDs, platform, c_ulong(ALL_DEVICES)):
            name = ctypes.create_string_buffer(256)
            call(opencl.clGetDeviceInfo, device, DEVICE_NAME, c_size_t(len(name)), name, None)
            if description.startswith(name.value.decode().strip()):
                return device
    raise RuntimeError(f"OpenCL has no device called {description}")


class Products:
    def __init__(self, device: c_void_p, x: np.ndarray, weights: list[np.ndarray]) -> None:
        self.context = create(opencl.clCreateContext, None, 1, byref(device), None, None)
        self.queue = create(opencl.clCreateCommandQueue, self.context, device, c_ulong(0))
        self.x, self.ys = x, [np.zeros((len(x), matrix.shape[1]), np.float32) for matrix in weights]
        self.left, self.results = self.buffer(x), [self.buffer(y) for y in self.ys]
        self.m, self.k, self.n = (c_size_t(size) for size in (len(x), *weights[0].shape))
        layouts = [
            (PLAIN, self.n, [self.buffer(matrix) for matrix in weights]),
            (TRANSPOSED, self.k, [self.buffer(matrix.T.copy()) for matrix in weights]),
        ]
        self.ways = [
            [routine(order, right, pitch, result) for right, result in zip(rights, self.results, strict=True)]
            for routine in ([self.gemm, self.gemv] if len(x) == 1 else [self.gemm])
            for order, pitch, rights in layouts
        ]

    def buffer(self, array: np.ndarray) -> c_void_p:
        flags = c_ulong(READ_WRITE | COPY_HOST_MEMORY)
        return create(opencl.clCreateBuffer, self.context, flags, c_size_t(array.nbytes), array.ctypes)

    def gemm(self, order: int, right: c_void_p, pitch: c_size_t, to: c_void_p) -> Callable[[], None]:
        shape, size = (ROW_MAJOR, PLAIN, order, self.m, self.n, self.k), c_size_t()
        pitches = ZERO, self.k, ZERO, pitch, ZERO, self.n
        call(clblast.CLBlastSGemmTempBufferSize, *shape, *pitches, byref(self.queue), byref(size))
        spare = self.buffer(np.zeros(size.value + 1, np.uint8))
        operands = c_float(1), self.left, ZERO, self.k, right, ZERO, pitch
        result = c_float(0), to, ZERO, self.n
        gemm = clblast.CLBlastSgemmWithTempBuffer
        return partial(call, gemm, *shape, *operands, *result, byref(self.queue), None, spare)

    def gemv(self, order: int, right: c_void_p, pitch: c_size_t, to: c_void_p) -> Callable[[], None]:
        shape = (TRANSPOSED, self.k, self.n) if order == PLAIN else (PLAIN, self.n, self.k)
        operands = c_float(1), right, ZERO, pitch, self.left, ZERO, c_size_t(1)
        result = c_float(0), to, ZERO, c_size_t(1)
        return partial(
            call, clblast.CLBlastSgemv, ROW_MAJOR, *shape, *operands, *result, byref(self.queue), None
        )

    def move(self, function: Any, buffer: c_void_p, array: np.ndarray) -> None:
        call(function, self.queue, buffer, False, ZERO, c_size_t(array.nbytes), array.ctypes, 0, None, None)

    def download(self) -> list[np.ndarray]:
        for result, y in zip(self.results, self.ys, strict=True):
            self.move(opencl.clEnqueueReadBuffer, result, y)
        call(opencl.clFinish, self.queue)
        return self.ys

    def run(self, way: list[Callable[[], None]], moves: bool) -> None:
        if moves:
            self.move(opencl.clEnqueueWriteBuffer, self.left, self.x)
        for multiply in way:
            multiply()
        if moves:
            self.download()
        else:
            call(opencl.clFinish, self.queue)


def main() -> None:
    (mode, description), model, inputs = sys.argv[1].split("@", 1), sys.argv[2], sys.argv[3]
    (x,), weights = np.load(inputs).values(), onnx.load(model).graph.initializer
    start = time.perf_counter()
    products = Products(find_device(description), x, [*map(onnx.numpy_helper.to_array, weights)])
    runs = [partial(products.run, way, mode == "moving") for way in products.ways]
    for run in runs:
        run()
    serve(start, min(runs, key=lambda run: median_ms(run, 0.1)), products.download)


if __name__ == "__main__":
    main()
