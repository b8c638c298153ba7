"""How a method reads and skips a guidance pass. `paper`'s way is in blocks/skipping.py."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..caching.engine import Branch, Engine
from .calls import Call, Executor
from .failures import ours


@dataclass
class Passes:
    """`tuned` forecasts a pass's predictions, above tiles and context windows, and never enters the network."""

    engine: Engine

    def probes(self, call: Call) -> Iterator[Tensor]:
        return iter(())

    def run(self, executor: Executor, call: Call, branches: list[Branch]) -> list[Tensor]:
        if self.engine.skipping:
            with ours():
                forecasts = {branch.role: self.engine.forecast(branch, call.x) for branch in branches}
                return [forecasts[i] if i in forecasts else torch.zeros_like(call.x) for i in range(len(call.conds))]
        predictions = executor(*call.arguments)
        with ours():
            for branch in branches:
                self.engine.observe(branch, call.x, predictions[branch.role])
        return predictions
