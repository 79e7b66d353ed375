from collections.abc import Mapping
from typing import Any, TypedDict, final, type_check_only

import numpy as np

from ._compiling import File, Settings
from ._tensors import Array

__all__ = [
    "VERSION",
    "Model",
    "RandomSequence",
    "Session",
    "Snapshot",
    "compile",
    "compile_cached",
    "describe",
    "devices",
    "is_artifact",
    "keep_compiler_in_reserve",
    "main",
    "onnx_types",
    "relabel_as_unsigned",
    "without_initialisers",
    "write_copy",
]

VERSION: str

@type_check_only
class Description(TypedDict):
    inputs: list[tuple[str, str | None, list[int | str | None] | None]]
    outputs: list[tuple[str, str | None, list[int | str | None] | None]]
    defaulted: list[tuple[str, str | None, list[int | str | None] | None]]
    maps: list[tuple[str, list[int] | list[str]]]
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int | None
    properties: list[tuple[str, str]]

@final
class RandomSequence:
    def set_seed(self, seed: int) -> None: ...

@final
class Model:
    def __new__(
        cls,
        sequence: RandomSequence,
        file: File,
        device: str,
        threads: int,
        variant: str | None,
        keys: str | None,
        settings: Settings,
    ) -> Model: ...
    def inputs(self) -> list[tuple[str, np.dtype[Any], tuple[int | str, ...]]]: ...
    def outputs(self) -> list[tuple[str, np.dtype[Any], tuple[int | str, ...]]]: ...
    def metadata(self) -> list[tuple[str, str]]: ...
    def variant(self) -> str: ...
    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]: ...
    def session(self) -> Session: ...

@final
class Session:
    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]: ...
    def run_into(self, inputs: Mapping[str, object], rooms: list[tuple[str, Array]]) -> list[list[int]]: ...
    def feed_back(self, pairs: list[tuple[str, str]], capacity: int | None) -> None: ...
    def held(self, output: str) -> Array: ...
    def reset(self) -> None: ...

@final
class Snapshot:
    def __new__(cls, model: File) -> Snapshot: ...

def compile(model: File, out: str, settings: Settings) -> None: ...
def compile_cached(model: File, settings: Settings) -> bytes: ...
def describe(model: File) -> Description | None: ...
def devices() -> list[tuple[str, bool, str, str | None, int]]: ...
def is_artifact(file: File) -> bool: ...
def keep_compiler_in_reserve(program: str) -> None: ...
def main(arguments: list[str]) -> int: ...
def onnx_types() -> dict[int, str]: ...
def relabel_as_unsigned(capsule: object) -> tuple[int, int]: ...
def without_initialisers(model: File, names: list[str]) -> Snapshot: ...
def write_copy(file: File, out: str) -> None: ...
