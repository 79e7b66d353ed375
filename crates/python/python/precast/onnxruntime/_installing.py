"""Takes the name `onnxruntime` in this process."""

import os
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path
from typing import Any

from ._environment import VERSION

_NAME = "onnxruntime"
_FOR_CHILDREN = str(Path(__file__).with_name("_children"))
_RECORDS = {"METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {VERSION}\n", "top_level.txt": _NAME}


class _StandIn(Distribution):
    def read_text(self, filename: str) -> str | None:
        return _RECORDS.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[1] / path


class _Finder(DistributionFinder):
    """Answers the packages that ask `importlib.metadata` whether ONNX Runtime is installed."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
        if (getattr(context, "name", None) or _NAME).lower() == _NAME:
            yield _StandIn()


def install() -> None:
    """Makes `import onnxruntime` give this module from now on, whether or not that one is installed.

    Call it before importing the packages that are to use precast. It changes no file, and holds in
    the children of `multiprocessing` too. Where ONNX Runtime is installed, its subpackages in plain
    Python, such as `quantization`, can still be imported.
    """
    stand_in = sys.modules["precast.onnxruntime"]
    if sys.modules.get(_NAME) is stand_in:
        return
    if sys.modules.get(_NAME):
        message = "ONNX Runtime is already imported, and the modules that imported it will go on using it"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    for name in [name for name in sys.modules if name.startswith(f"{_NAME}.")]:
        del sys.modules[name]
    elsewhere = [folder for folder in sys.path if folder != _FOR_CHILDREN]
    if (real := PathFinder.find_spec(_NAME, elsewhere)) and real.submodule_search_locations:
        stand_in.__path__ = [*stand_in.__path__, *real.submodule_search_locations]
    # Submodules are found on that path and loaded again under this name, so the public ones only re-export.
    sys.modules[_NAME] = stand_in
    sys.meta_path.insert(0, _Finder())
    # Programs take the first entry to be their own folder.
    sys.path[:] = [*elsewhere[:1], _FOR_CHILDREN, *elsewhere[1:]]
