"""How a method reads and skips a guidance pass. `paper`'s way is in blocks/skipping.py."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..caching.engine import Branch, Method
from ..caching.log import Step
from ..caching.tuned.method import Tuned
from .calls import Call

Executor = Any
Wrap = Callable[[str, Callable[..., Any]], None]  # adds a wrapper of some type, for one run

KEY = "oricache"


@dataclass
class Passes:
    """These change nothing, as when the cache is off."""

    method: Method[Any]
    whole = False  # whether the method works on whole predictions, above tiles and context windows

    def install(self, wrap: Wrap) -> None:
        return

    def probes(self, call: Call) -> Iterator[Tensor]:
        return iter(())

    def run(self, executor: Executor, call: Call, branches: list[Branch], step: Step) -> list[Tensor]:
        return executor(*call.arguments)


@dataclass
class WholePasses(Passes):
    """`tuned` forecasts a pass's predictions, and never enters the network."""

    method: Tuned
    whole = True

    def run(self, executor: Executor, call: Call, branches: list[Branch], step: Step) -> list[Tensor]:
        if not step.computed:
            forecasts = {branch.role: self.method.forecast(branch, call.x) for branch in branches}
            return [forecasts[i] if i in forecasts else torch.zeros_like(call.x) for i in range(len(call.conds))]
        predictions = executor(*call.arguments)
        for branch in branches:
            self.method.observe(branch, call.x, predictions[branch.role])
        return predictions
