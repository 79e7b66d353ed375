"""Runs other programs, and precast's command above all."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


def execute(*command: object, **environment: str) -> subprocess.CompletedProcess[str]:
    """Keeps what the program says, and shows it only if the program fails."""
    words = [str(word) for word in command]
    try:
        return subprocess.run(words, env=os.environ | environment, capture_output=True, text=True, check=True)
    except subprocess.CalledProcessError as failure:
        failure.add_note(failure.stdout + failure.stderr)
        raise


@dataclass
class Precast:
    """The command, after any that it is run under."""

    words: list[object]

    def __call__(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return execute(*self.words, *arguments)

    def under(self, *prefix: object) -> "Precast":
        return Precast([*prefix, *self.words])

    def json(self, *arguments: object) -> Any:
        return json.loads(self(*arguments, "--json").stdout)

    def outputs(self, model: Path, inputs: Path, *flags: str) -> dict[str, np.ndarray]:
        with tempfile.TemporaryDirectory() as scratch:
            self("run", model, "--inputs", inputs, "-o", f"{scratch}/outputs.npz", *flags)
            return dict(np.load(f"{scratch}/outputs.npz"))
