"""One run under any method: one decision for each evaluation, shared by all of its branches."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from .forecast import History
from .reasons import Reason
from .record import Record, Step
from .settings import CacheSettings
from .state import Branch, State
from .tensors import fetch
from .trajectory import Trajectory

Readings = dict[Hashable, np.ndarray]


class Method(ABC):
    """A signal, a policy, a predictor and perhaps a correction."""

    least_history = 1  # computed steps, before a branch can be forecast
    accumulated = threshold = 0.0  # how near the next computed step is, for the record

    def __init__(self, settings: CacheSettings, trajectory: Trajectory, record: Record) -> None:
        self.settings, self.trajectory, self.record, self.state = settings, trajectory, record, State()

    @property
    def evaluations(self) -> int:
        """How many the run is expected to make."""
        return self.trajectory.steps

    def allow_for_changing_mask(self) -> None:
        return

    def measure(self, x: Tensor) -> None:
        """Leaves what `decide` needs of the sampler's latent in `state.unread`."""
        return

    @abstractmethod
    def decide(self, sigma: float, readings: Readings) -> Reason | None:
        """Why the policy computes this evaluation, or None."""

    @abstractmethod
    def weights(self, branch: Branch, key: Hashable, sigma: float) -> Sequence[float]:
        """The forecast from one of the branch's histories, as a weight for each value."""

    def is_last(self, sigma: float) -> bool:
        return self.trajectory.step_of(sigma) >= self.trajectory.steps - 1

    def corrected(self, x: Tensor) -> Tensor:
        return x

    @abstractmethod
    def commit(self, step: Step, branches: list[Branch], guided: Tensor) -> Tensor:
        """Ends an evaluation. Returns the prediction for the sampler."""

    def finish(self) -> Tensor | None:
        """What is still to be added to the sampler's result."""
        return None


class Unforeseen(BaseException):
    """A later pass of a skipped evaluation has no forecast. Not an Exception: it crosses other packs' code."""


@dataclass
class Evaluation:
    sigma: float | None = None  # known once it is decided
    reason: Reason | None = None
    peak: float = 0.0  # of all that is cached
    passes: int = 0
    seen: Counter[Hashable] = field(default_factory=Counter)
    branches: dict[Hashable, Branch] = field(default_factory=dict)


@dataclass
class Engine:
    method: Method
    off: Reason | None = None  # why nothing more can be skipped, or need be cached
    forced: Reason | None = None  # why every step is computed, though still cached
    section: int = 0
    now: Evaluation = field(default_factory=Evaluation)
    _skipped: int = 0  # in a row
    _has_skipped: bool = False

    @property
    def _idle(self) -> bool:
        """Off, with no correction to carry on."""
        return bool(self.off) and not self._has_skipped

    def decide(self, timestep: Tensor, x: Tensor) -> None:
        """The evaluation's one wait for the device."""
        method, state, now = self.method, self.method.state, self.now
        if not self._idle:
            method.measure(x)
        peaks = [peak.to(x.device) for history in self._histories() for peak in history.peaks]
        highest = torch.stack([x.new_zeros((), dtype=torch.float32), *peaks]).max()
        readings = fetch({"sigma": timestep, "peak": highest, **state.unread})
        state.unread.clear()
        now.sigma, now.peak = float(readings["sigma"][0]), float(readings["peak"][0])
        now.reason = self.off if self._idle else self._reason(now.sigma, method.decide(now.sigma, readings))
        if not math.isfinite(now.peak):
            now.reason = now.reason or Reason.NOT_FINITE

    def _reason(self, sigma: float, policy: Reason | None) -> Reason | None:
        method, settings = self.method, self.method.settings
        if self.off:
            return self.off
        if policy is Reason.CALIBRATING:
            return policy
        if method.is_last(sigma):
            return Reason.LAST
        if not settings.may_skip_at(method.trajectory.position(sigma)):
            return Reason.OUTSIDE_RANGE
        if self.forced and policy is not Reason.WARM_UP:
            return self.forced
        return policy or (Reason.SKIP_CAP if 0 < settings.max_consecutive_skips <= self._skipped else None)

    def _histories(self) -> list[History]:
        return [history for branch in self.method.state.branches.values() for history in branch.histories.values()]

    def begin_pass(self, signatures: dict[int, Hashable]) -> dict[int, Branch]:
        """The pass's branches. One that cannot be forecast makes the evaluation a computed one."""
        now, branches = self.now, {}
        for index, signature in signatures.items():
            now.seen[signature] += 1
            key = signature, now.seen[signature]
            branches[index] = now.branches[key] = self.method.state.branches.setdefault(key, Branch(index))
            if now.reason is None and (reason := self._force_reason(branches[index])):
                self.compute(reason)
        now.passes += 1
        return branches

    def _force_reason(self, branch: Branch) -> Reason | None:
        lengths = [len(history.times) for history in branch.histories.values()]
        if branch.force or min(lengths, default=0) < self.method.least_history:
            return branch.force or Reason.CHANGED
        assert self.now.sigma is not None
        for key, history in branch.histories.items():
            if not history.stays_finite(self.method.weights(branch, key, self.now.sigma), self.now.peak):
                return Reason.NOT_FINITE
        return None

    def compute(self, reason: Reason) -> None:
        """Guidance amplifies the mismatch of a computed pass with a forecast one, so earlier passes are redone."""
        now = self.now
        if now.reason is None:
            now.reason = reason
            if now.passes:
                self.now = Evaluation(now.sigma, reason, now.peak)
                raise Unforeseen

    def stop(self, reason: Reason) -> None:
        """Nothing more is skipped, and nothing is learned from this evaluation."""
        self.off = self.off or reason
        for branch in self.now.branches.values():
            branch.latest.clear()

    def commit(self, guided: Tensor) -> Tensor:
        method, now, self.now = self.method, self.now, Evaluation()
        assert now.sigma is not None
        reason = now.reason if now.passes and not self._idle else self.off or Reason.BYPASSED
        step = Step(now.sigma, reason, method.accumulated, method.threshold, self.section)
        method.record.steps.append(step)
        if not self._idle:
            guided = method.commit(step, list(now.branches.values()), guided)
        self._has_skipped |= not step.computed
        self._skipped = 0 if step.computed else self._skipped + 1
        if step.computed:
            method.state.keep_only(now.branches)
        return guided
