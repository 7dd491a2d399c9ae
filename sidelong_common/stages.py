"""Computations that yield between their stages, so that several can run each stage together."""

from collections import deque
from collections.abc import Generator, Iterable
from itertools import zip_longest
from typing import TypeVar

Result = TypeVar("Result")
Stages = Generator[None, None, Result]


def run_stages(stages: Stages[Result]) -> Result:
    try:
        while True:
            next(stages)
    except StopIteration as stop:
        result: Result = stop.value
        return result


def run_in_lockstep(computations: Iterable[Stages[None]]) -> None:
    """Runs the first stage of each, then the second, while that stage's code and tables are in the CPU's caches."""
    deque(zip_longest(*computations), maxlen=0)
