"""Samplers that evaluate the latent in tiles, change its size, or start again. Each piece has an engine of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..caching.reasons import Reason
from ..caching.trajectory import Trajectory
from ..caching.tuned.numbers import RISE
from .passes import Passes
from .schedule import Shapes, packed_shape


@dataclass
class Piece:
    passes: Passes
    shape: torch.Size
    calls_before: int = 0  # by the sampler, before this piece's first
    off: Reason | None = None  # why it can skip nothing


class Pieces:
    def __init__(self, new_passes: Callable[[Trajectory | None], Passes], shapes: Shapes, corrects: bool) -> None:
        """`new_passes` takes the rest of a trajectory, or None for all of it. `corrects` holds for `tuned`."""
        self._new_passes, self._packed, self._corrects = new_passes, len(shapes) > 1, corrects
        self._main = self.latest = Piece(new_passes(None), packed_shape(shapes))
        self.all = [self._main]
        self.off: Reason | None = None  # why none of them can skip any more
        self._method = self._main.passes.engine.method
        self._by_size: dict[torch.Size, Piece] = {}
        self._tiles: list[Piece] = []  # in the order in which they are evaluated
        self._first_sigma: float | None = None  # while the tiles are being counted
        self._calls = 0

    @property
    def expected_calls(self) -> int:
        return self.latest.calls_before + self.latest.passes.engine.method.evaluations * max(len(self._tiles), 1)

    def piece_of(self, x: Tensor, timestep: Tensor) -> Piece:
        if not self._calls and x.shape == self._main.shape:
            self._by_size[x.shape] = self._main
        elif not self._calls or self._first_sigma is not None:
            self._count_tiles(x.shape, float(timestep.flatten()[0]))
        elif self._corrects and self._starts_again(timestep):  # the corrections so far belong to another latent
            self.off, self._tiles = self.off or Reason.RISING, []
            self._by_size = {x.shape: self._add(x.shape, self._method.trajectory)}
        if self._tiles and x.shape != self._tiles[self._calls % len(self._tiles)].shape:
            self.off, self._tiles = self.off or Reason.TILED, []
        if self._tiles:
            self.latest = self._tiles[self._calls % len(self._tiles)]
        else:
            self.latest = self._by_size.get(x.shape) or self._fresh_start(x.shape, float(timestep.flatten()[0]))
        self._calls += 1
        return self.latest

    def _starts_again(self, timestep: Tensor) -> bool:
        last = self._method.log.steps[-1]
        return last.reason is Reason.LAST and float(timestep.flatten()[0]) > RISE * last.sigma

    def _add(self, shape: torch.Size, rest: Trajectory | None = None) -> Piece:
        resized = Reason.RESIZED if self._packed and shape != self._main.shape else None
        self.all.append(Piece(self._new_passes(rest), shape, self._calls if rest else 0, resized))
        return self.all[-1]

    def _count_tiles(self, shape: torch.Size, sigma: float) -> None:
        """They are counted at the first noise level, and then expected in that order."""
        if self._first_sigma in (None, sigma):
            self._first_sigma = sigma
            self._tiles.append(self._add(shape))
            return
        self._first_sigma = None
        if len(self._tiles) == 1:
            self._keep(self._tiles.pop())
        elif not self._corrects or self._method.trajectory.sigmas[-1]:
            self.off = Reason.TILED  # a run that ends early would lose its tiles' offsets

    def _fresh_start(self, shape: torch.Size, sigma: float) -> Piece:
        return self._keep(self._add(shape, self._method.trajectory.rest(self._method.log.steps[-1].sigma, sigma)))

    def _keep(self, piece: Piece) -> Piece:
        """A smaller latent is cheap, and will be enlarged at some unknown step, which would lose its corrections."""
        if piece.shape.numel() < self._main.shape.numel():
            piece.off = Reason.RESIZED
        self._by_size[piece.shape] = piece
        return piece
