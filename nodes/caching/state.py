"""Every tensor that a run holds."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor

from .correction import Offset
from .forecast import History
from .reasons import Reason
from .tensors import subsample

sample = partial(subsample, size=1 << 13)


@dataclass(eq=False)
class Branch:
    """One conditioning list in one guidance pass."""

    index: int  # among its pass's lists: 0 is the positive
    histories: dict[Hashable, History] = field(default_factory=dict)  # by stream, or in `paper` by conditioning
    latest: list[Tensor] = field(default_factory=list)  # this evaluation's values, until they join the histories
    force: Reason | None = None


@dataclass
class State:
    branches: dict[Hashable, Branch] = field(default_factory=dict)
    probes: list[Tensor] = field(default_factory=list)  # z at the latest steps, newest first
    offsets: list[Offset] = field(default_factory=list)  # by stream
    unread: dict[Hashable, Tensor] = field(default_factory=dict)  # small, and waiting for the next transfer
    mask: Tensor | None = None
    _shape: tuple[int, ...] = ()

    def sample_latent(self, x: Tensor) -> None:
        """For watching the sampler. Nothing is left if x has changed its size."""
        self._shape = self._shape or tuple(x.shape)
        if x.shape == self._shape:
            self.unread["x"] = sample(x)
            if self.mask is not None and self.mask.shape == x.shape:
                self.unread["mask"] = sample(self.mask)

    def sample_guided(self, guided: Tensor) -> None:
        self.unread["guided"] = sample(guided)

    def keep_only(self, branches: dict[Hashable, Branch]) -> None:
        for key in self.branches.keys() - branches.keys():
            self.branches[key].histories.clear()
            self.branches[key].latest.clear()
        self.branches = branches

    def clear(self) -> None:
        """Frees them in place, as an error's traceback may still point at any part."""
        self.keep_only({})
        for offset in self.offsets:
            offset.clear()
        for part in (self.probes, self.unread):
            part.clear()
        self.mask = None
