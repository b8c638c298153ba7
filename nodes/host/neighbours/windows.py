"""Context windows, which split one guidance pass into several."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..calls import Call, Executor, ModelOptions
from ..failures import ours
from .objects import walk

# These may leave the windows in place for a step or two, and so are known by name.
_MOVING_SCHEDULES = ("standard_uniform", "looped_uniform")


def names_a_moving_schedule(options: ModelOptions) -> bool:
    return any(isinstance(one, str) and one in _MOVING_SCHEDULES for *_, one in walk(options))


class AboveWindows:
    """Stands in for ComfyUI's context handler, so that the joined windows are one pass."""

    def __init__(self, handler: Any, guidance_pass: Callable[..., list[Tensor]]) -> None:
        self._handler, self._pass = handler, guidance_pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handler, name)

    def execute(self, calc_cond_batch: Executor, *arguments: Any) -> list[Tensor]:
        return self._pass(partial(self._handler.execute, calc_cond_batch), *arguments)


class Windows:
    """Sees whether the windows lie elsewhere than at the last computed step, whichever pack cut them."""

    def __init__(self, named_as_moving: bool) -> None:
        self._named = named_as_moving
        self.moved: Tensor | None = None  # it stays on the device, for the next decision to read
        self._latent: Tensor | None = None
        self._places: list[Tensor] = []
        self._before: Tensor | None = None

    @contextmanager
    def watching(self, latent: Tensor) -> Iterator[None]:
        self._latent, self._places = latent, []
        try:
            yield
        finally:
            self._latent = None
        if not self._places:
            return
        with ours():
            now, before = torch.stack(self._places).sort().values, self._before  # devices finish in any order
            if before is None or self.moved is None:
                self.moved = now.new_full((), self._named, dtype=torch.bool)
            else:
                self.moved = self.moved | ((now != before).any() if now.shape == before.shape else True)
            self._before = now

    def note_window(self, executor: Executor, *arguments: Any) -> list[Tensor]:
        """The innermost CALC_COND_BATCH wrapper. A window is found in the latent by the values at its two ends."""
        window = Call(*arguments).x
        if self._latent is not None and window.shape != self._latent.shape:
            with ours():
                whole, values = self._latent.flatten(), window.flatten()
                for first, second in (values[:2].to(whole), values[-2:].to(whole)):
                    self._places.append(((whole[:-1] == first) & (whole[1:] == second)).byte().argmax())
        return executor(*arguments)
