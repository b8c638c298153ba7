"""The tuned schedule: τ sets how many evaluations are computed, and the score helps to place them.

Fixing the count is what makes one τ mean the same on every model, and a larger τ never compute more.
"""

import math
import statistics
from dataclasses import dataclass, field

import numpy as np

from .record import Reason
from .trajectory import Trajectory

WARM_UP = 3  # steps
ALWAYS = WARM_UP + 1  # and the last
EARLY_OFFSET = 0.04  # a step at position p weighs 1 / (p + EARLY_OFFSET), plus its share of the fall in sigma
SCORE_POWER = 0.25  # the score is curvature squared, and a line's error grows with curvature × gap²
SCORE_SWAY = 1.2  # the most that the score multiplies or divides a step's weight by
SCORES_FOR_LEVEL = 8  # the first few are large, and would delay the steps that matter most
ROUGH_SAVING = 0.24  # per unit of τ, for samplers that add noise or use CFG++


def weight_before(trajectory: Trajectory, step: float) -> float:
    """The weight of this run's steps up to this one."""
    early = math.log((trajectory.position(step) + EARLY_OFFSET) / (trajectory.start + EARLY_OFFSET))
    return early + (trajectory.end - trajectory.start) * trajectory.fallen(step)


def whole_count(tau: float, evaluations: float) -> float:
    """How many evaluations of a whole trajectory to compute. Longer runs skip a larger share."""
    optional = max(evaluations - ALWAYS, 0)
    return min(evaluations, ALWAYS) + optional / (1 + 0.14 * tau * optional**0.65)


def allowance(tau: float, trajectory: Trajectory, per_step: int = 1, rough: bool = False) -> int:
    evaluations = (trajectory.steps - 1) * per_step + 1
    share = trajectory.end - trajectory.start
    count = whole_count(tau, evaluations / share)
    if share < 1:
        # A part of the way gets the part of the count that its weight earns, and its own fixed steps.
        weight = weight_before(trajectory, trajectory.steps) / weight_before(Trajectory([1, 0]), 1)
        count = count * weight + WARM_UP * (trajectory.start > 0) + (trajectory.end < 1)
    if rough:
        count = max(count, evaluations / (1 + ROUGH_SAVING * tau))
    return min(evaluations, math.ceil(count - 0.1))


@dataclass
class Budget:
    tau: float
    trajectory: Trajectory
    trust: float = 1.0  # in the score
    total: float = 0.0
    threshold: float = 0.0
    _spent: float = 0.0
    _step: float = 0.0
    _wanted: bool = False
    _count: int = 0
    _scores: list[float] = field(default_factory=list)

    def weigh(self, step: float, score: float | None, per_step: int = 1, rough: bool = False) -> Reason | None:
        """Why this evaluation must be computed, or None. The threshold spreads what is left over what is to come."""
        step = self._count / per_step if rough else step  # new noise changes the input even where sigma stays put
        reached = self._weight(step)
        self.total += max(reached - self._weight(self._step), 0) * self._sway(score)
        self._step = step
        allowed = allowance(self.tau, self.trajectory, per_step, rough)
        left = allowed - self._spent
        evaluations = (self.trajectory.steps - 1) * per_step + 1
        even_share = (self.total + max(self._weight(self.trajectory.steps - 1) - reached, 0)) / max(left, 1)
        self.threshold = max(even_share - (self._weight(step + 1 / per_step) - reached) / 2, 0)
        reason = None
        if allowed >= evaluations:
            reason = Reason.FEW_STEPS
        elif step < WARM_UP:
            reason = Reason.WARM_UP
        elif left >= evaluations - self._count or (left > 1.5 and self.total >= self.threshold):
            reason = Reason.DUE  # one of those left is kept for the last step
        self._wanted = reason is not None
        return reason

    def settle(self, computed: bool) -> None:
        """A step computed early, for some outside reason, costs only the share that it had earned."""
        self._count += 1
        if computed:
            self._spent += 1 if self._wanted or self.total >= self.threshold else self.total / self.threshold
            self.total = 0.0

    def _weight(self, step: float) -> float:
        return weight_before(self.trajectory, step)

    def _sway(self, score: float | None) -> float:
        if score is None or score <= 0:
            return 1.0
        self._scores.append(score)
        if len(self._scores) < SCORES_FOR_LEVEL:
            return 1.0
        relative = score / statistics.median(self._scores)
        most = SCORE_SWAY**self.trust
        return float(np.clip(relative**SCORE_POWER, 1 / most, most))
