"""Measures the block stack's residual through the host's block hooks, or stands one in for the stack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..failures import ours
from .families import BlockKey
from .probe import outside_allocation_graph, without_prefetch

Args = dict[str, Any]


def _streams(hidden: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """Views of (batch, tokens, width). LTX-2 has a video and an audio stream; MiniMax H3's has no batch axis."""
    streams = [hidden] if isinstance(hidden, Tensor) else hidden
    return [stream[None] if stream.ndim == 2 else stream for stream in streams]


@dataclass
class StackPass:
    """One model call's way through the blocks. A residual has one flat row per batch row.

    The residual is measured, and put back, at the last block. What is added between blocks
    (ControlNet, VACE) is then counted once.
    """

    keys: list[BlockKey]
    tokens: int = 0  # how many trailing image tokens matter, if not all
    stream: str = "img"
    residual: Tensor | None = None
    _entered: list[Tensor] | None = None
    _skipping: bool = False

    def measuring(self, options: Args) -> Args:
        """Transformer options under which the blocks run and leave `residual`. Traceable by torch.compile."""
        return self._hooked(options, [self.keys[0], self.keys[-1]])

    def replaying(self, options: Args, residual: Tensor) -> Args:
        """Options under which no block runs, provided that `residual` fits. If not, they measure."""
        self.residual = residual
        return without_prefetch(self._hooked(options, self.keys))

    @property
    def skipped(self) -> bool:
        return self._skipping

    def _hooked(self, options: Args, keys: list[BlockKey]) -> Args:
        replacements = options.get("patches_replace", {})
        theirs = replacements.get("dit", {})
        ours = {key: partial(self._visit, key == self.keys[0], key == self.keys[-1], theirs.get(key)) for key in keys}
        return {**options, "patches_replace": {**replacements, "dit": {**theirs, **ours}}}

    def _visit(self, first: bool, last: bool, theirs: Callable[..., Args] | None, args: Args, extra: Args) -> Args:
        if first:
            with ours():
                self._enter(args)
        out = args
        if not self._skipping:
            out = extra["original_block"](args) if theirs is None else theirs(args, extra)
        if last and self._entered is not None:
            with ours():
                self._leave(out, self._entered)
        return out

    def _enter(self, args: Args) -> None:
        streams = _streams(args[self.stream])
        with outside_allocation_graph():
            # Copies, because blocks work in place.
            self._entered = [stream[:, -(self.tokens or stream.shape[1]) :].clone() for stream in streams]
        shape = (len(self._entered[0]), sum(stream[0].numel() for stream in self._entered))
        self._skipping = self.residual is not None and self.residual.shape == shape

    def _leave(self, out: Args, entered: list[Tensor]) -> None:
        streams = _streams(out[self.stream])
        # Single blocks carry the text in front of the image.
        left = [stream[:, -before.shape[1] :] for stream, before in zip(streams, entered, strict=True)]
        if self._skipping and self.residual is not None:
            parts = self.residual.split([before[0].numel() for before in entered], 1)
            for stream, before, part in zip(left, entered, parts, strict=True):
                stream.copy_(before + part.reshape(before.shape))
        else:
            with outside_allocation_graph():
                rows = [(stream - before).flatten(1) for stream, before in zip(left, entered, strict=True)]
                self.residual = rows[0] if len(rows) == 1 else torch.cat(rows, 1)
        self._entered = None
