"""What the two papers share: a threshold on the first block's summed score, and the block stack's residual."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator

import torch
from torch import Tensor

from ..engine import Branch, Evaluation, Method, Probe
from ..log import Log, Step
from ..reasons import Reason
from ..settings import CacheSettings
from ..tensors import fetch
from ..trajectory import Trajectory
from .history import History


class ResidualMethod(Method[list[Tensor]], ABC):
    """What waits for the next decision is the largest magnitude of each residual held."""

    probes_held = 1

    def __init__(
        self, settings: CacheSettings, trajectory: Trajectory, log: Log, threshold: float, tokens: int = 0
    ) -> None:
        """Only the last `tokens` image tokens have a residual, or all if it is 0."""
        super().__init__(settings, trajectory, log)
        self.threshold, self.tokens, self.accumulated = threshold, tokens, 0.0
        self.histories: dict[Branch, dict[Hashable, History]] = defaultdict(dict)  # then by conditioning
        self.unhooked: dict[Branch, Reason] = {}  # the branches whose blocks cannot be skipped
        self._probes: list[Tensor] = []  # z at the latest steps, newest first
        self._peak = 0.0

    def watched(self, z: Tensor) -> Tensor:
        """A copy of the part of z that is scored."""
        return z.clone()

    @abstractmethod
    def signal(self, probes: Iterator[Tensor]) -> Tensor | None:
        """Takes z under each conditioning that it needs. Empty while there is no score, and None if there is no z."""

    @abstractmethod
    def step_score(self, signal: list[float]) -> float: ...

    @abstractmethod
    def is_due(self) -> bool: ...

    @abstractmethod
    def weights(self, branch: Branch, history: History, sigma: float) -> list[float]: ...

    def decide(self, now: Evaluation, probe: Probe, unread: list[Tensor] | None) -> Step:
        signal = self.signal(probe())
        empty = now.x.new_empty(0)
        peaks = torch.cat([empty, *(peak.flatten().to(empty) for peak in unread or ())])
        read = fetch({"sigma": now.timestep, "signal": empty if signal is None else signal, "peaks": peaks})
        self._peak = float(read["peaks"].max(initial=0))
        reason = Reason.NO_HOOKS if signal is None else self.accumulate(read["signal"].tolist())
        return Step(float(read["sigma"][0]), reason, self.accumulated, self.threshold)

    def accumulate(self, signal: list[float]) -> Reason | None:
        if not signal:
            return Reason.WARM_UP
        if not math.isfinite(step_score := self.step_score(signal)):
            return Reason.NOT_FINITE
        self.accumulated += step_score  # OriCache's (5)
        return Reason.DUE if self.is_due() else None

    def why_no_forecast(self, branch: Branch, sigma: float) -> Reason | None:
        histories = self.histories[branch].values()
        if branch in self.unhooked or not histories:
            return self.unhooked.get(branch, Reason.CHANGED)
        finite = all(one.stays_finite(self.weights(branch, one, sigma), self._peak) for one in histories)
        return None if finite else Reason.NOT_FINITE

    def forecast(self, branch: Branch, x: Tensor, sigma: float, part: Hashable) -> Tensor:
        history = self.histories[branch][part]
        return history.combine(self.weights(branch, history, sigma), x.device)

    def observe(self, branch: Branch, x: Tensor, sigma: float, part: Hashable, value: Tensor) -> None:
        self.histories[branch].setdefault(part, History(self.settings)).add(sigma, value)

    def commit(self, now: Evaluation, guided: Tensor, learn: bool) -> tuple[Tensor, list[Tensor]]:
        if learn:
            self.accumulated = 0.0
            self.histories = defaultdict(dict, {branch: self.histories[branch] for branch in now.branches})
        return guided, [peak for held in self.histories.values() for one in held.values() for peak in one.peaks]

    def close(self) -> None:
        self.histories.clear()
        self._probes.clear()
