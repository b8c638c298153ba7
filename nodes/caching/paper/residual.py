"""What the two papers share: a threshold on the first block's summed score, and the block stack's residual."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator

from torch import Tensor

from ..engine import Method, Readings
from ..forecast import History
from ..reasons import Reason
from ..record import Record, Step
from ..settings import CacheSettings
from ..state import Branch
from ..trajectory import Trajectory


class ResidualMethod(Method):
    probes_held = 1

    def __init__(
        self, settings: CacheSettings, trajectory: Trajectory, record: Record, threshold: float, tokens: int = 0
    ) -> None:
        """Only the last `tokens` image tokens have a residual, or all if it is 0."""
        super().__init__(settings, trajectory, record)
        self.threshold, self.tokens = threshold, tokens

    def watched(self, z: Tensor) -> Tensor:
        """A copy of the part of z that is scored."""
        return z.clone()

    @abstractmethod
    def observe_probes(self, probes: Iterator[Tensor]) -> None:
        """Takes z under each conditioning that it needs. Leaves a "signal", which is empty while there is no score."""

    @abstractmethod
    def step_score(self, signal: list[float]) -> float: ...

    @abstractmethod
    def is_due(self) -> bool: ...

    def decide(self, sigma: float, readings: Readings) -> Reason | None:
        if "signal" not in readings:
            return Reason.NO_HOOKS
        if not len(readings["signal"]):
            return Reason.WARM_UP
        if not math.isfinite(step_score := self.step_score(readings["signal"].tolist())):
            return Reason.NOT_FINITE
        self.accumulated += step_score  # OriCache's (5)
        return Reason.DUE if self.is_due() else None

    def observe(self, branch: Branch, key: Hashable, sigma: float, residual: Tensor) -> None:
        branch.histories.setdefault(key, History(self.settings)).add(sigma, residual)

    def commit(self, step: Step, branches: list[Branch], guided: Tensor) -> Tensor:
        if step.computed:
            self.accumulated = 0.0
        return guided
