"""Samplers that evaluate the latent in tiles, or change its size. Each piece is cached as a run of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..caching.engine import Engine
from ..caching.reasons import Reason
from ..caching.trajectory import Trajectory
from .passes import Passes

NewRun = Callable[[Trajectory | None], tuple[Engine, Passes]]  # for the rest of a trajectory, or for all of it


@dataclass
class Piece:
    engine: Engine
    passes: Passes
    shape: torch.Size
    calls_before: int = 0  # by the sampler, before this piece's first


class Pieces:
    def __init__(self, new_run: NewRun, shape: torch.Size, packed: bool) -> None:
        """`shape` is the latent's, and `packed` is whether it holds several streams."""
        self._new_run, self._packed = new_run, packed
        self.whole = self.latest = Piece(*new_run(None), shape)
        self.all = [self.whole]
        self._by_size: dict[torch.Size, Piece] = {}
        self._tiles: list[Piece] = []  # in the order in which they are evaluated
        self._first_sigma: float | None = None  # while the tiles are being counted
        self._stopped: Reason | None = None
        self._calls = 0

    @property
    def expected_calls(self) -> int:
        return self.latest.calls_before + self.latest.engine.method.evaluations * max(len(self._tiles), 1)

    def stop(self, reason: Reason) -> None:
        self._stopped = self._stopped or reason
        for piece in self.all:
            piece.engine.stop(reason)

    def piece_of(self, x: Tensor, timestep: Tensor) -> Piece:
        if not self._calls and x.shape == self.whole.shape:
            self._by_size[x.shape] = self.whole
        elif not self._calls or self._first_sigma is not None:
            self._count_tiles(x.shape, float(timestep.flatten()[0]))
        if self._tiles and x.shape != self._tiles[self._calls % len(self._tiles)].shape:
            self.stop(Reason.TILED)
            self._tiles = []
        if self._tiles:
            self.latest = self._tiles[self._calls % len(self._tiles)]
        else:
            self.latest = self._by_size.get(x.shape) or self._fresh_start(x.shape, float(timestep.flatten()[0]))
        self._calls += 1
        return self.latest

    def _add(self, shape: torch.Size, rest: Trajectory | None = None) -> Piece:
        piece = Piece(*self._new_run(rest), shape, self._calls if rest else 0)
        self.all.append(piece)
        if self._stopped or (self._packed and shape != self.whole.shape):
            piece.engine.stop(self._stopped or Reason.RESIZED)
        return piece

    def _count_tiles(self, shape: torch.Size, sigma: float) -> None:
        """They are counted at the first noise level, and then expected in that order."""
        if self._first_sigma in (None, sigma):
            self._first_sigma = sigma
            self._tiles.append(self._add(shape))
            return
        self._first_sigma = None
        if len(self._tiles) == 1:
            self._keep(self._tiles.pop())
        elif not self.whole.passes.whole or self.whole.engine.method.trajectory.sigmas[-1]:
            self.stop(Reason.TILED)  # a run that ends early would lose its tiles' offsets

    def _fresh_start(self, shape: torch.Size, sigma: float) -> Piece:
        method = self.whole.engine.method
        return self._keep(self._add(shape, method.trajectory.rest(method.log.steps[-1].sigma, sigma)))

    def _keep(self, piece: Piece) -> Piece:
        """A smaller latent is cheap, and will be enlarged at some unknown step, which would lose its corrections."""
        if piece.shape.numel() < self.whole.shape.numel():
            piece.engine.stop(Reason.RESIZED)
        self._by_size[piece.shape] = piece
        return piece
