"""CLBlast as a worker of the benchmark, for a model that is one matrix product.

ENGINE is the name that OpenCL gives the device. As in a run of precast, the weights stay on the
device, and each run uploads the input and downloads the result. Of CLBlast's ways to compute the
product, the fastest is used.
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_ulong, c_void_p
from functools import partial
from typing import Any

import numpy as np
import onnx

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


def median_ms(run: Callable[[], None], seconds: float) -> float:
    """The first run is left out if there are more."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times[1:] or times)


class Product:
    def __init__(self, device: c_void_p, x: np.ndarray, weights: np.ndarray) -> None:
        self.context = create(opencl.clCreateContext, None, 1, byref(device), None, None)
        self.queue = create(opencl.clCreateCommandQueue, self.context, device, c_ulong(0))
        self.x, self.y = x, np.zeros((len(x), weights.shape[1]), np.float32)
        self.left, self.result = self.buffer(x), self.buffer(self.y)
        self.m, self.k, self.n = (c_size_t(size) for size in (len(x), *weights.shape))
        layouts = [(PLAIN, self.buffer(weights), self.n), (TRANSPOSED, self.buffer(weights.T.copy()), self.k)]
        ways = [self.gemm, self.gemv] if len(x) == 1 else [self.gemm]
        self.ways = [partial(self.run, way(*layout)) for way in ways for layout in layouts]

    def buffer(self, array: np.ndarray) -> c_void_p:
        flags = c_ulong(READ_WRITE | COPY_HOST_MEMORY)
        return create(opencl.clCreateBuffer, self.context, flags, c_size_t(array.nbytes), array.ctypes)

    def gemm(self, order: int, right: c_void_p, pitch: c_size_t) -> Callable[[], None]:
        shape, size = (ROW_MAJOR, PLAIN, order, self.m, self.n, self.k), c_size_t()
        pitches = ZERO, self.k, ZERO, pitch, ZERO, self.n
        call(clblast.CLBlastSGemmTempBufferSize, *shape, *pitches, byref(self.queue), byref(size))
        spare = self.buffer(np.zeros(size.value + 1, np.uint8))
        operands = c_float(1), self.left, ZERO, self.k, right, ZERO, pitch
        result = c_float(0), self.result, ZERO, self.n
        gemm = clblast.CLBlastSgemmWithTempBuffer
        return partial(call, gemm, *shape, *operands, *result, byref(self.queue), None, spare)

    def gemv(self, order: int, right: c_void_p, pitch: c_size_t) -> Callable[[], None]:
        shape = (TRANSPOSED, self.k, self.n) if order == PLAIN else (PLAIN, self.n, self.k)
        operands = c_float(1), right, ZERO, pitch, self.left, ZERO, c_size_t(1)
        result = c_float(0), self.result, ZERO, c_size_t(1)
        return partial(
            call, clblast.CLBlastSgemv, ROW_MAJOR, *shape, *operands, *result, byref(self.queue), None
        )

    def run(self, multiply: Callable[[], None]) -> None:
        def move(function: Any, buffer: c_void_p, array: np.ndarray, waits: bool) -> None:
            call(
                function, self.queue, buffer, waits, ZERO, c_size_t(array.nbytes), array.ctypes, 0, None, None
            )

        move(opencl.clEnqueueWriteBuffer, self.left, self.x, False)
        multiply()
        move(opencl.clEnqueueReadBuffer, self.result, self.y, True)


def main() -> None:
    description, model, inputs = sys.argv[1:4]
    (x,), (weights,) = np.load(inputs).values(), onnx.load(model).graph.initializer
    start = time.perf_counter()
    product = Product(find_device(description), x, onnx.numpy_helper.to_array(weights))
    for way in product.ways:
        way()
    run = min(product.ways, key=lambda way: median_ms(way, 0.1))
    print((time.perf_counter() - start) * 1e3, flush=True)
    for line in sys.stdin:
        order, argument = line.strip().split(" ", 1)
        if order == "save":
            np.savez(argument, product.y)
        print(median_ms(run, float(argument)) if order == "time" else 0, flush=True)


if __name__ == "__main__":
    main()
