"""The public names and their parameters, which every later release must keep.

After adding some, write the snapshot again with `PRECAST_TEST_UPDATE=1`. A line that changes or
goes breaks a user's program.
"""

import ast
import enum
import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import pytest

from precast import _native

MODULES = ["precast", "precast.backend", "precast.onnxruntime", "precast.ray"]


def signature(function: Any) -> str:
    """With no annotations, which Python's versions print differently."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def lines(name: str, thing: Any) -> Iterator[str]:
    assert thing.__doc__, f"{name} has no docstring"
    if not inspect.isclass(thing):
        yield name + signature(thing)
        return
    yield f"{name}: class of {', '.join(base.__name__ for base in thing.__bases__)}"
    if issubclass(thing, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in thing)
        return
    if name.endswith("InferenceSession"):
        yield name + signature(thing)
    fields = inspect.get_annotations(thing)
    for member in sorted(member for member in {*vars(thing), *fields} if member[0] != "_"):
        yield from (
            [f"{name}.{member}"] if member in fields else lines(f"{name}.{member}", getattr(thing, member))
        )


def test_the_public_names_are_those_of_the_snapshot(monkeypatch: pytest.MonkeyPatch) -> None:
    # Only the adapter's own names are read, so Ray need not be installed.
    for name in ("ray", "ray.data"):
        monkeypatch.setitem(sys.modules, name, Mock())
    found: list[str] = []
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            found += lines(f"{module.__name__}.{name}", getattr(module, name))
    snapshot = Path(__file__).with_name("public_names.txt")
    if os.environ.get("PRECAST_TEST_UPDATE"):
        snapshot.write_text("\n".join(found) + "\n")
    assert found == snapshot.read_text().splitlines()


def test_the_stub_has_the_extension_modules_functions_and_parameters() -> None:
    def check(statements: list[ast.stmt], owner: Any) -> None:
        stubs = {node.name: node for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        real = {name: x for name, x in vars(owner).items() if name[0] != "_" and callable(x)}
        assert real.keys() == stubs.keys() - {"__new__"}
        for name, thing in real.items():
            if isinstance(stub := stubs[name], ast.ClassDef):
                check(stub.body, thing)
            else:
                assert [argument.arg for argument in stub.args.args] == list(
                    inspect.signature(thing).parameters
                )

    check(ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text()).body, _native)
