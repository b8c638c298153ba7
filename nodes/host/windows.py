"""Context windows, which split one guidance pass into several."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from .passes import Executor


class AboveWindows:
    """Stands in for a context handler, so that the joined windows are one pass."""

    def __init__(self, handler: Any, guidance_pass: Callable[..., list[Tensor]]) -> None:
        self._handler, self._pass = handler, guidance_pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handler, name)

    def execute(self, calc_cond_batch: Executor, *arguments: Any) -> list[Tensor]:
        return self._pass(partial(self._handler.execute, calc_cond_batch), *arguments)
