"""`method=tuned`: a budget placed by the profile, forecasts of the velocity, and a latent offset in hindsight."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from .correction import Offset, revision
from .engine import Method, Readings
from .forecast import ROUGHNESS, History, kriging, slope_kept
from .paper.oricache import change_products, score
from .policy import Policy
from .reasons import Reason
from .record import Record, Step
from .settings import ARCacheSettings, OriCacheSettings
from .solver import Solver
from .state import Branch, sample
from .stream import Stream, joined, parts_of
from .tensors import weighted_sum
from .trajectory import Trajectory

MAX_LAMBDA = 20.0
POINTS = 2  # earlier computed steps, through which hindsight draws its curve
DISTRUST = 0.6  # of the trend is kept, each time that forecasts again miss by more than plain reuse would
SURPRISE = 3.0  # times the forecast change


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
        super().__init__(settings, trajectory, record)
        self._streams, self._policy = streams, Policy(settings.tau, trajectory, streams, solver)
        self._trust, self._misses = [1.0] * len(streams), [math.nan] * len(streams)
        self.state.offsets = [Offset() for _ in streams]
        self._mix: dict[Branch, float] = {}  # each branch's share in the guided prediction, at the last skipped step
        self._skipped: list[Branch] = []

    @property
    def _solver(self) -> Solver:
        return self._policy.solver

    @property
    def evaluations(self) -> int:
        return len(self._solver.sigmas)

    def is_last(self, sigma: float) -> bool:
        return self._policy.now >= self.evaluations - 1

    def allow_for_changing_mask(self) -> None:
        self._policy.allow_for_changing_mask()

    def measure(self, x: Tensor) -> None:
        self.state.sample_latent(x)

    def decide(self, sigma: float, readings: Readings) -> Reason | None:
        if "x" not in readings:  # nothing that is held fits it
            self.state.clear()
            return Reason.RESIZED
        self._read_mix(readings)
        surprised = self._read_scores(readings)
        policy, was_stochastic = self._policy, self._solver.stochastic
        reason = policy.decide(sigma, readings)
        for offset in self.state.offsets:
            offset.advance(self._solver.carry[policy.now])
        self.accumulated, self.threshold = policy.now - policy.latest, policy.due - policy.latest
        if policy.latest == policy.now - 1:
            self.least_history = 1 if self._solver.stochastic or not policy.latest else 2
        if self._solver.stochastic != was_stochastic:  # y and its clock mean something else from here on
            for branch in self.state.branches.values():
                branch.histories.clear()
            reason = reason or Reason.STOCHASTIC
        elif surprised:  # the model has jumped, so the last slope is no guide
            for branch in self.state.branches.values():
                for history in branch.histories.values():
                    history.keep_latest()
            self.least_history = 1
        if reason is None and self._solver.volatile:
            self.record.note("The sampler adds noise or uses CFG++, so fewer steps are skipped.")
        return reason

    def _read_mix(self, readings: Readings) -> None:
        """Guidance is the artist's own function, so how it mixed the last forecasts is fitted."""
        if self._skipped:
            first, *others = (readings[branch] for branch in self._skipped)
            apart = np.array([other - first for other in others]).reshape(len(others), len(first))
            gram = apart @ apart.T + 1e-10 * (first @ first + 1) * np.eye(len(others))
            shares = np.linalg.solve(gram, apart @ (readings["guided"] - first)).tolist()
            self._mix, self._skipped = dict(zip(self._skipped, [1 - sum(shares), *shares], strict=True)), []

    def _read_scores(self, readings: Readings) -> bool:
        """Records how the last computed step's forecast would have missed. Returns whether that was a surprise."""
        surprised = False
        for index, before in enumerate(self._misses):
            if (products := readings.get(("score", index))) is not None and products.all():
                actual, forecast, _ = products
                step_score = score(products.tolist(), getattr(self.settings, "score", "combined"))
                miss = self._misses[index] = math.sqrt(max(step_score, 0) * forecast / actual)
                self._step.miss = max(miss, self._step.miss or 0)
                # One bad miss says little about the next, as a run's first slope is often noise.
                self._trust[index] = self._trust[index] * DISTRUST if miss > 1 and before > 1 else 1.0
                surprised |= before < 0.7 and actual > SURPRISE**2 * forecast and not self._solver.volatile
        return surprised

    def _offset(self) -> Tensor | None:
        values = [offset.value for offset in self.state.offsets if offset.value is not None]
        return joined(values) if values else None

    def corrected(self, x: Tensor) -> Tensor:
        offset, mask = self._offset(), self.state.mask
        return x if offset is None else (x + offset if mask is None else x.addcmul(offset, mask)).to(x.dtype)

    def weights(self, branch: Branch, key: Hashable, sigma: float) -> list[float]:
        assert isinstance(key, int)
        return self._weights(branch.histories[key], key, self._policy.now)

    def _weights(self, history: History, index: int, evaluation: int) -> list[float]:
        def damping(ahead: float, behind: float) -> float:
            return self._trust[index] * float(slope_kept(ahead, behind, ROUGHNESS[self._solver.stochastic]))

        return history.weights(self._policy.times[index][evaluation], MAX_LAMBDA, damping=damping)

    def forecast(self, branch: Branch, sigma: float, x: Tensor) -> Tensor:
        parts = []
        for index, (stream, part) in enumerate(zip(self._streams, parts_of(x, self._streams), strict=True)):
            follows, scale = stream.split(sigma, self._solver.stochastic)
            weights = [scale * weight for weight in self.weights(branch, index, sigma)]
            parts.append(branch.histories[index].combine(weights, x.device).add_(part, alpha=follows))
        denoised = joined(parts).to(x.dtype)
        self.state.unread[branch] = sample(denoised)
        return denoised

    def observe(self, branch: Branch, sigma: float, x: Tensor, denoised: Tensor) -> None:
        branch.latest = []
        for stream, part, known in zip(
            self._streams, parts_of(x, self._streams), parts_of(denoised, self._streams), strict=True
        ):
            follows, scale = stream.split(sigma, self._solver.stochastic)
            branch.latest.append(torch.sub(known.float(), part, alpha=follows).div_(scale))

    def commit(self, step: Step, branches: list[Branch], guided: Tensor) -> Tensor:
        sigma, computed, self._step = step.sigma, step.computed, step
        if not computed:
            self._skipped = branches
        else:
            gap = self._policy.commit_computed()
            followed = {branch: share for branch, share in self._mix.items() if branch.latest and branch.histories}
            if gap and sigma > 0 and followed and len(followed) == len(self._mix):
                parts = [self._revise(i, gap, branches, part) for i, part in enumerate(parts_of(guided, self._streams))]
                guided = joined(parts).to(guided.dtype)
            self._remember(sigma, branches)
        self.state.sample_guided(guided)
        return guided

    def _revise(self, index: int, gap: range, branches: list[Branch], guided: Tensor) -> Tensor:
        """Redraws one stream's skipped steps through the new values, and moves the latent to match."""
        solver, stream, sigma = self._solver, self._streams[index], self._solver.sigmas[self._policy.now]
        values, changes, new_shares = [], [], np.zeros(len(gap))
        for branch, share in self._mix.items():
            history = branch.histories[index]
            times = [self._policy.times[index][self._policy.now], *history.times[:POINTS]]
            change = np.zeros((len(gap), 1 + len(history.times)))
            change[:, : len(times)] = kriging(times, self._policy.times[index][gap], ROUGHNESS[solver.stochastic])
            change[:, 1:] -= [self._weights(history, index, k) for k in gap]
            negative = branch is next((other for other in self._mix if other.index == 1), next(iter(self._mix)))
            changes.append(np.stack([share * change, negative * change][: solver.gains.shape[1]], 1))
            values += [branch.latest[index], *history.values]
            new_shares += share * change[:, 0]
        jacobian = stream.jacobian(sigma, self._misses[index])
        now, later = revision(solver, stream, gap, np.concatenate(changes, 2), new_shares, jacobian)

        mask = None if self.state.mask is None else parts_of(self.state.mask, self._streams)[index]

        def mix(weights: list[float]) -> Tensor:
            total = weighted_sum(weights, values, guided.device)
            return total if mask is None else total.mul_(mask)

        shift = mix(now.tolist())
        self.state.offsets[index].add_later(later, mix, float(np.linalg.norm(now)))
        seen = shift if mask is None else shift * mask
        follows, scale = stream.split(sigma, solver.stochastic)
        for branch in branches:
            branch.latest[index].add_(seen, alpha=(jacobian - follows) / scale)
        guided = guided.add(seen, alpha=jacobian)
        self.state.offsets[index].add(shift)
        return guided

    def _remember(self, sigma: float, branches: list[Branch]) -> None:
        for branch in branches:
            for index, value in enumerate(branch.latest if sigma > 0 else ()):
                time = self._policy.times[index][self._policy.now]
                history = branch.histories.setdefault(index, History(self.settings, length=2))
                if branch is branches[0] and history.times[1:] and not history.repeats(time):
                    past = [sample(known).to(value.device) for known in history.values]
                    forecast = weighted_sum(self.weights(branch, index, sigma), past, value.device)
                    self.state.unread["score", index] = change_products(sample(value), past[0], 2 * past[0] - forecast)
                history.add(time, value)
            branch.latest = []

    def finish(self) -> Tensor | None:
        final = self._policy.now + 1
        carry = self._solver.carry[final] if final == self.evaluations else 0.0
        for offset in self.state.offsets:
            offset.advance(carry)
        return self._offset()
