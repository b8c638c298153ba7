"""One sampling run under OriCache: one decision for each evaluation, shared by all of its passes."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from ..caching.record import Reason, Record, Step
from ..caching.settings import OriCacheSettings
from ..caching.tensors import fetch
from ..caching.trajectory import Trajectory
from .calls import Call


class Lane(Protocol):
    """The past of one conditioning list in one pass."""

    @property
    def peaks(self) -> list[Tensor]: ...

    def obstacle(self, sigma: float, peak: float) -> Reason | None: ...


class Method(Protocol):
    @property
    def level(self) -> tuple[float, float]:
        """The accumulated score and the threshold."""

    @property
    def evaluations_per_step(self) -> int: ...

    def measure(self, call: Call, latent: Tensor) -> list[Tensor]:
        """Small device tensors, which come back to `weigh` on the host."""

    def weigh(self, sigma: float, readings: list[Any]) -> Reason | None: ...

    def new_lane(self) -> Any: ...

    def run_pass(self, executor: Any, call: Call, lanes: dict[int, Any], sigma: float, skip: bool) -> list[Tensor]: ...

    def settle(self, step: Step, guided: Tensor) -> None: ...


class _Unforeseen(BaseException):
    """A later pass of a skipped evaluation has no forecast. Not an Exception: it crosses other packs' code."""


@dataclass
class _Evaluation:
    latent: Tensor
    sigma: float | None = None  # known once the first pass has decided
    reason: Reason | None = None
    peak: float = 0.0
    seen: Counter[Hashable] = field(default_factory=Counter)
    lanes: dict[Hashable, Lane] = field(default_factory=dict)


@dataclass
class Run:
    settings: OriCacheSettings
    trajectory: Trajectory
    method: Method
    record: Record
    on_step: Callable[[], None]
    shape: torch.Size
    off: Reason | None = None  # why nothing more in this run can be skipped
    _lanes: dict[Hashable, Lane] = field(default_factory=dict)
    _now: _Evaluation | None = None

    def release(self) -> None:
        """Frees every cached tensor, even while an error's traceback still points here."""
        self._lanes, self._now = {}, None
        vars(self.method).clear()

    def evaluate(self, executor: Any, x: Tensor, timestep: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The PREDICT_NOISE wrapper."""
        if x.shape[1:] != self.shape[1:]:
            self.off = self.off or Reason.TILED
        now = self._now = _Evaluation(x)
        try:
            guided = executor(x, timestep, *args, **kwargs)
        except _Unforeseen:
            now.seen.clear()
            guided = executor(x, timestep, *args, **kwargs)
        finally:
            self._now = None
        if now.sigma is None:
            self.record.steps.append(Step(float(timestep.flatten()[0]), self.off or Reason.BYPASSED))
        else:
            step = Step(now.sigma, now.reason, *self.method.level)
            self.method.settle(step, guided)
            self.record.steps.append(step)
            self.record.expected = self.trajectory.steps * self.method.evaluations_per_step
            if step.computed:
                self._lanes = now.lanes
        self.on_step()
        return guided

    def guidance_pass(self, executor: Any, *arguments: Any) -> list[Tensor]:
        """The CALC_COND_BATCH wrapper."""
        call, now = Call(*arguments), self._now
        if now is None:
            return executor(*arguments)
        if call.keeps_state:
            self.off = self.off or Reason.STATEFUL
        elif call.x.shape[1:] != now.latent.shape[1:] and not call.window:
            self.off = self.off or Reason.TILED
        if self.off:
            self._compute(now, self.off)
            return executor(*arguments)
        if now.sigma is None:
            now.sigma, now.peak, now.reason = self._decide(call, now.latent)
        lanes = {index: self._lane(now, signature) for index, signature in call.signatures(now.sigma).items()}
        obstacles = (lane.obstacle(now.sigma, now.peak) for lane in lanes.values())
        if obstacle := next(filter(None, obstacles), None):
            self._compute(now, obstacle)
        now.seen["passes"] += 1
        return self.method.run_pass(executor, call, lanes, now.sigma, skip=now.reason is None)

    def _compute(self, now: _Evaluation, reason: Reason) -> None:
        """Guidance amplifies the mismatch of a computed pass with a forecast one, so those are redone."""
        if now.reason is None:
            now.reason = reason
            if now.seen["passes"]:
                raise _Unforeseen

    def _lane(self, now: _Evaluation, signature: Hashable) -> Lane:
        now.seen[signature] += 1
        key = signature, now.seen[signature]
        now.lanes[key] = self._lanes.get(key) or self.method.new_lane()
        return now.lanes[key]

    def _decide(self, call: Call, latent: Tensor) -> tuple[float, float, Reason | None]:
        peaks = [peak.to(latent.device) for lane in self._lanes.values() for peak in lane.peaks]
        highest = torch.stack([latent.new_zeros((), dtype=torch.float32), *peaks]).max()
        sigmas, peak, *readings = fetch(call.timestep, highest, *self.method.measure(call, latent))
        sigma = float(sigmas[0])
        reason = self.method.weigh(sigma, readings)
        step = self.trajectory.step_of(sigma)
        if step >= self.trajectory.steps - 1:
            reason = Reason.LAST
        elif not self.settings.start_percent <= self.trajectory.position(step) <= self.settings.end_percent:
            reason = Reason.OUTSIDE_RANGE
        elif reason is None and self.record.skips_capped():
            reason = Reason.SKIP_CAP
        return sigma, float(peak[0]), reason
