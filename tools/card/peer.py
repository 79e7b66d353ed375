"""The one process that holds PyTorch, from the other side."""

import json
import sys
from typing import Any

from bench.workers import Worker

# A timing that takes longer than this has hung.
PATIENCE = 30


class PyTorch(Worker):
    def __init__(self, seconds: float) -> None:
        """It has that long to start."""
        super().__init__([sys.executable, "-m", "card.pytorch"], seconds)
        self.patience = PATIENCE

    def prepare(self, order: str, *arguments: object) -> Any:
        answer = self.json(f"{order} {json.dumps([str(argument) for argument in arguments])}")
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer
