"""How a method reads and skips a guidance pass. `paper`'s way is in blocks/skipping.py."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..caching.engine import Method
from ..caching.state import Branch
from ..caching.tuned import Tuned
from .calls import Call

Executor = Any
Wrap = Callable[[str, Callable[..., Any]], None]  # adds a wrapper of some type, for one run

KEY = "oricache"


@dataclass
class Passes:
    """These change nothing, as in calibration."""

    method: Method
    reads_blocks = False

    def install(self, wrap: Wrap) -> None:
        pass

    def probe(self, call: Call) -> None:
        pass

    def run(
        self, executor: Executor, call: Call, branches: dict[int, Branch], sigma: float, skip: bool
    ) -> list[Tensor]:
        return executor(*call.arguments)


@dataclass
class WholePasses(Passes):
    """`tuned` forecasts a pass's predictions, and never enters the network."""

    method: Tuned

    def run(
        self, executor: Executor, call: Call, branches: dict[int, Branch], sigma: float, skip: bool
    ) -> list[Tensor]:
        if skip:
            return [
                self.method.forecast(branches[index], sigma, call.x) if index in branches else torch.zeros_like(call.x)
                for index in range(len(call.conds))
            ]
        predictions = executor(*call.arguments)
        for index, branch in branches.items():
            self.method.observe(branch, sigma, call.x, predictions[index])
        return predictions
