"""`method=tuned`: a budget placed by the profile, forecasts of the velocity, and a latent offset in hindsight."""

import math
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .budget import WARM_UP, evaluation_budget, place
from .correction import Offset, revision
from .engine import Method, Readings
from .forecast import History, kriging, slope_kept
from .oricache import change_products, score
from .profile import Stream
from .record import Reason, Record
from .settings import ARCacheSettings, OriCacheSettings
from .solver import Solver, Watch
from .state import Branch
from .tensors import subsample, weighted_sum
from .trajectory import TOLERANCE, Trajectory

MAX_LAMBDA = 20.0
POINTS = 2
DISTRUST = 0.6  # of the trend is kept, each time that forecasts again miss by more than plain reuse would
SAMPLE_SIZE = 1 << 13
ROUGHNESS = {False: 0.01, True: 3.0}  # of y, under deterministic and stochastic samplers

_sample = partial(subsample, size=SAMPLE_SIZE)


class Tuned(Method):
    settings: OriCacheSettings | ARCacheSettings

    def __init__(
        self,
        settings: OriCacheSettings | ARCacheSettings,
        trajectory: Trajectory,
        record: Record,
        streams: Sequence[Stream],
        solver: Solver | None,
    ) -> None:
        """With no `solver`, or once the sampler departs from it, the real calls are watched."""
        super().__init__(settings, trajectory, record)
        self._streams, self._trust = streams, [1.0] * len(streams)
        self._missed = [False] * len(streams)
        self.state.offsets = [Offset() for _ in streams]
        self._solver = solver or Solver.first_order(trajectory.levels, np.zeros(trajectory.steps))
        self._watch = None if solver else Watch(trajectory, [], [])
        self._now, self._computed = -1, [-1]  # evaluations
        self._plan: list[int] = []
        self._mix: dict[Branch, float] = {}  # each branch's share in the guided prediction, at the last skipped step
        self._skipped: list[Branch] = []
        self._replan()

    @property
    def evaluations(self) -> int:
        return len(self._solver.sigmas)

    def is_last(self, sigma: float) -> bool:
        return self._now >= self.evaluations - 1

    def measure(self, x: Tensor) -> None:
        if self._watch:
            self.state.unread["x"] = _sample(x)
            if self.state.mask is not None and self.state.mask.shape == x.shape:
                self.state.unread["mask"] = _sample(self.state.mask)

    def decide(self, sigma: float, readings: Readings) -> Reason | None:
        self._read(readings)
        now = self._now = self._now + 1
        doubt = self._follow_sampler(sigma, readings)
        for offset in self.state.offsets:
            offset.advance(now, self._solver.carry[now])
        due = next((k for k in self._plan if k >= now), now)
        self.accumulated, self.threshold = now - self._computed[-1], due - self._computed[-1]
        if reason := doubt or self._force_reasons[now]:
            return reason
        if due > now and sigma > 0:
            return None
        return (
            Reason.FEW_STEPS
            if self._budget >= self.evaluations
            else Reason.WARM_UP
            if now < WARM_UP
            else Reason.PLANNED
        )

    def _follow_sampler(self, sigma: float, readings: Readings) -> Reason | None:
        now, old = self._now, self._solver
        if not self._watch:
            if now < self.evaluations and math.isclose(sigma, old.sigmas[now], rel_tol=TOLERANCE):
                return None
            self._watch = Watch(self.trajectory, old.sigmas[:now].tolist(), old.fresh[:now].tolist())
        x = readings.get("x", np.zeros(0))
        self._solver, doubt = self._watch.observe(sigma, x, readings.get("guided"), readings.get("mask"))
        if self._solver.stochastic != old.stochastic:  # y means something else from here on
            for branch in self.state.branches.values():
                branch.histories.clear()
            doubt = doubt or (Reason.STOCHASTIC if now >= WARM_UP else Reason.WARM_UP)
        if self._solver.stochastic != old.stochastic or self.evaluations != len(old.sigmas):
            self._replan()
        self._force_reasons = self._solver.force_reasons()
        return doubt

    def _replan(self) -> None:
        """From the latest computed evaluation on, with what is left of the budget."""
        solver, settings = self._solver, self.settings
        self._force_reasons = solver.force_reasons()
        self._budget = evaluation_budget(settings.tau, self.trajectory, solver, self._streams)
        start, spent = max(self._computed[-1], 0), max(len(self._computed) - 2, 0)
        self._plan = place(solver.sigmas, self._streams, self._budget - spent, start)
        self.least_history = 1 if solver.stochastic or (1 not in self._plan and not start) else 2
        if solver.stochastic and self._budget < self.evaluations and not all(self._force_reasons[1:]):
            self.record.note("The sampler adds noise, so fewer steps are skipped.")

    def _read(self, readings: Readings) -> None:
        """Takes in what the last evaluation measured."""
        if self._skipped:
            first, *others = (readings[branch] for branch in self._skipped)
            apart = np.array([other - first for other in others]).reshape(len(others), len(first))
            gram = apart @ apart.T + 1e-10 * (first @ first + 1) * np.eye(len(others))
            shares = np.linalg.solve(gram, apart @ (readings["guided"] - first)).tolist()
            self._mix, self._skipped = dict(zip(self._skipped, [1 - sum(shares), *shares], strict=True)), []
        misses = []
        for index in range(len(self._streams)):
            if (products := readings.get(("score", index))) is not None and products.all():
                actual, forecast, _ = products
                miss = score(products.tolist(), getattr(self.settings, "score", "combined"))
                misses.append(math.sqrt(max(miss, 0) * forecast / actual))
                # One such miss says little about the next, as the first slope of a run is often noise.
                failed, self._missed[index] = self._missed[index] and misses[-1] > 1, misses[-1] > 1
                self._trust[index] = self._trust[index] * DISTRUST if failed else 1.0
        if misses:
            self.record.steps[-1].miss = max(misses)

    def _parts(self, latent: Tensor) -> Sequence[Tensor]:
        return latent.split([stream.elements for stream in self._streams], -1) if self._streams[1:] else [latent]

    def _offset(self, like: Tensor) -> Tensor | None:
        values = [offset.value for offset in self.state.offsets]
        return None if values[0] is None else _joined(values).to(like.dtype)  # type: ignore[arg-type]

    def corrected(self, x: Tensor) -> Tensor:
        offset, mask = self._offset(x), self.state.mask
        return x if offset is None else x + offset if mask is None else x.addcmul(offset, mask)

    def weights(self, branch: Branch, key: Hashable, sigma: float) -> list[float]:
        assert isinstance(key, int)
        clock, roughness = self._streams[key].clock, ROUGHNESS[self._solver.stochastic]
        return branch.histories[key].weights(
            sigma,
            MAX_LAMBDA,
            lambda later, earlier: float(clock(later) - clock(earlier)),
            lambda ahead, behind: self._trust[key] * slope_kept(ahead, behind, roughness),
        )

    def forecast(self, branch: Branch, sigma: float, x: Tensor) -> Tensor:
        parts = []
        for index, (stream, part) in enumerate(zip(self._streams, self._parts(x), strict=True)):
            follows, scale = stream.split(sigma, self._solver.stochastic)
            weights = [scale * weight for weight in self.weights(branch, index, sigma)]
            parts.append(branch.histories[index].combine(weights, x.device).add_(part, alpha=follows))
        denoised = _joined(parts).to(x.dtype)
        self.state.unread[branch] = _sample(denoised)
        return denoised

    def observe(self, branch: Branch, sigma: float, x: Tensor, denoised: Tensor) -> None:
        branch.latest = []
        for stream, part, known in zip(self._streams, self._parts(x), self._parts(denoised), strict=True):
            follows, scale = stream.split(sigma, self._solver.stochastic)
            branch.latest.append(torch.sub(known.float(), part, alpha=follows).div_(scale))

    def commit(self, sigma: float, computed: bool, branches: list[Branch], guided: Tensor) -> Tensor:
        if not computed:
            self._skipped = branches
        else:
            gap = range(self._computed[-1] + 1, self._now)
            self._computed.append(self._now)
            followed = {branch: share for branch, share in self._mix.items() if branch.latest and branch.histories}
            if gap and sigma > 0 and followed and len(followed) == len(self._mix):
                parts = [self._revise(i, gap, branches, part) for i, part in enumerate(self._parts(guided))]
                guided = _joined(parts).to(guided.dtype)
            self._remember(sigma, branches)
        if self._watch or not computed:
            self.state.unread["guided"] = _sample(guided)
        return guided

    def _revise(self, index: int, gap: range, branches: list[Branch], guided: Tensor) -> Tensor:
        """Redraws one stream's skipped steps through the new values, and moves the latent to match."""
        solver, stream, sigma = self._solver, self._streams[index], self._solver.sigmas[self._now]
        values, changes, new_shares = [], [], np.zeros(len(gap))
        for branch, share in self._mix.items():
            history = branch.histories[index]
            times = stream.clock(np.array([sigma, *history.times[:POINTS]]))
            change = np.zeros((len(gap), 1 + len(history.times)))
            change[:, : len(times)] = kriging(times, stream.clock(solver.sigmas[gap]), ROUGHNESS[solver.stochastic])
            change[:, 1:] -= [self.weights(branch, index, level) for level in solver.sigmas[gap]]
            negative = branch is next((other for other in self._mix if other.index == 1), next(iter(self._mix)))
            changes.append(np.stack([share * change, negative * change][: solver.gains.shape[1]], 1))
            values += [branch.latest[index], *history.values]
            new_shares += share * change[:, 0]
        now, later = revision(solver, stream, gap, np.concatenate(changes, 2), new_shares)

        shift = weighted_sum(now.tolist(), values, guided.device)
        mask = None if self.state.mask is None else self._parts(self.state.mask)[index]
        for evaluation, weights in later.items():
            change = weighted_sum(weights.tolist(), values, guided.device)
            self.state.offsets[index].add(change if mask is None else change.mul_(mask), evaluation)
        seen = shift if mask is None else shift.mul_(mask) * mask
        (follows, scale), jacobian = stream.split(sigma, solver.stochastic), stream.jacobian(sigma)
        for branch in branches:
            branch.latest[index].add_(seen, alpha=(jacobian - follows) / scale)
        guided = guided.add(seen, alpha=jacobian)
        self.state.offsets[index].add(shift)
        return guided

    def _remember(self, sigma: float, branches: list[Branch]) -> None:
        for branch in branches:
            for index, value in enumerate(branch.latest if sigma > 0 else ()):
                history = branch.histories.setdefault(index, History(self.settings, length=2))
                if branch is branches[0] and history.times[1:] and not history.repeats(sigma):
                    past = [_sample(known).to(value.device) for known in history.values]
                    forecast = weighted_sum(self.weights(branch, index, sigma), past, value.device)
                    self.state.unread["score", index] = change_products(_sample(value), past[0], 2 * past[0] - forecast)
                history.add(sigma, value)
            branch.latest = []

    def finish(self) -> Tensor | None:
        final = self._now + 1
        carry = self._solver.carry[final] if final == self.evaluations else 0.0
        for offset in self.state.offsets:
            offset.advance(final, carry)
        values = [offset.value for offset in self.state.offsets]
        return None if values[0] is None else _joined(values)  # type: ignore[arg-type]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), -1) if parts[1:] else parts[0]
