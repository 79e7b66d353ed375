"""Run the zoo's models on a device, and hold their outputs to the CPU's tolerances.

check_zoo.py PRECAST DEVICE [NAME ...]        (`cargo xtask device` runs it, with requirements-zoo.txt)
"""

import sys

from bench.workloads import F32, INT8, OTHERS
from make_zoo import make
from public_models import TOLERANCE, error

# One bit of a scale moves a code, and every later layer makes more of it.
QUANTISED = {"resnet50-int8": 0.03, "mobilenetv2-int8": 0.2, "minilm-int8": 0.2}


def main(precast: str, device: str, *names: str) -> int:
    failures = 0
    print(f"| model | error on {device} | allowed |\n|---|---|---|")
    for name in names or F32 + INT8 + OTHERS:
        found, allowed = error(precast, make(name), device), QUANTISED.get(name, TOLERANCE)
        print(f"| {name} | {found:.1e} | {allowed:g} |", flush=True)
        failures += not found <= allowed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
