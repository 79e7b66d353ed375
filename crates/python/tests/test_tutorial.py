"""The tutorial works as it is written."""

import os
import re
import sys
from pathlib import Path

import pytest
from models import ROOT
from processes import run

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


@pytest.mark.ecosystem
def test_the_tutorial_runs(tmp_path: Path) -> None:
    scripts = re.findall(r"Save it as `(.+?)`:\n\n```python\n(.*?)```", TUTORIAL, re.DOTALL)
    assert len(scripts) == TUTORIAL.count("```python")
    for name, code in scripts:
        (tmp_path / name).write_text(code)
    for name, arguments in ("python", ""), ("precast", "-m precast"):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (tmp_path / name).chmod(0o755)

    printed = ""
    for block in re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            output = run("env", "-C", tmp_path, "sh", "-c", command, PATH=f"{tmp_path}:{os.environ['PATH']}")
            # Lines with numbers depend on the machine.
            exact = {line for line in shown.splitlines() if not re.search(r"\d|\.\.\.", line)}
            assert exact <= set(output.splitlines()), output
            printed += output

    in_float, in_int8, shipped = map(int, re.findall(r"(\d+) of 397 correct", printed))
    assert in_float > 350 and abs(in_int8 - in_float) <= 4 and abs(shipped - in_float) <= 4
