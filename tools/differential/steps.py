"""The registry of steps, each of which adds one operator, or a few that belong together, to a case."""

from collections.abc import Callable
from dataclasses import dataclass

from .case import Case


@dataclass
class Step:
    # Adds nodes to a case, and returns the names of their results.
    draw: Callable[[Case], list[str]]
    opsets: range
    # Whether its results are as exact as its operand.
    exact: bool


STEPS: list[Step] = []


def step(
    since: int = 7, until: int = 1000, exact: bool = True, weight: int = 1
) -> Callable[[Callable[[Case], list[str]]], Callable[[Case], list[str]]]:
    def register(draw: Callable[[Case], list[str]]) -> Callable[[Case], list[str]]:
        STEPS.extend([Step(draw, range(since, until), exact)] * weight)
        return draw

    return register
