"""usage: python -m precast.onnxruntime (SCRIPT | -m MODULE) [ARGUMENT ...]

Runs a program with precast in the place of ONNX Runtime.
"""

import os
import runpy
import sys

from . import install


def main() -> None:
    install()
    match sys.argv[1:]:
        case ["-m", module, *_]:
            del sys.argv[:2]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            del sys.argv[0]
            sys.path[0] = os.path.dirname(os.path.abspath(script))
            runpy.run_path(script, run_name="__main__")
        case _:
            print(__doc__, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
