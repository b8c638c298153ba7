"""`method=tuned`, as the engine sees it: follows the plan, and plans again when the run does the unexpected."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..engine import Branch, Evaluation, Method, Probe
from ..log import Log, Step
from ..reasons import Reason
from ..tensors import fetch, subsample
from .plan import Plan, Planner
from .solver import Solver
from .stream import joined, parts_of
from .tracker import Tracker
from .watch import Watch


@dataclass(frozen=True)
class Samples:
    """Of one evaluation."""

    step: Step
    guided: Tensor  # as the sampler got it
    mixed: Tensor  # as guidance made it, before any correction
    predictions: dict[Branch, Tensor]
    changes: dict[Tracker, Tensor]  # see `Tracker.changes`


def _to_read(now: Evaluation, unread: Samples | None) -> dict[Hashable, Tensor]:
    """All that a decision needs from the device."""
    wanted: dict[Hashable, Tensor] = {"sigma": now.timestep, "x": subsample(now.x)}
    if now.mask is not None:
        wanted["mask"] = subsample(now.mask)
    if now.windows_moved is not None:
        wanted["windows moved"] = now.windows_moved
    if unread:
        wanted.update([("guided", unread.guided), ("mixed", unread.mixed)])
        wanted.update([*unread.predictions.items(), *unread.changes.items()])
    return wanted


def fitted_shares(guided: np.ndarray, predictions: list[np.ndarray]) -> list[float]:
    """Guidance is the artist's own function, so each branch's share in its result is found by least squares."""
    first, *others = predictions
    apart = np.array([other - first for other in others]).reshape(len(others), len(first))
    gram = apart @ apart.T + 1e-10 * (first @ first + 1) * np.eye(len(others))
    shares = np.linalg.solve(gram, apart @ (guided - first)).tolist()
    return [1 - sum(shares), *shares]


class Tuned(Method[Samples]):
    def __init__(self, planner: Planner, solver: Solver, log: Log) -> None:
        super().__init__(planner.settings, planner.trajectory, log)
        self._planner, self._streams, self._solver = planner, planner.streams, solver
        self._watch = Watch(self.trajectory, self._streams[0], solver)
        self._trackers = [Tracker(stream, self.settings, solver) for stream in self._streams]
        self._plan: Plan | None = None  # it is made when a decision finds none
        self._jumped = False  # whether the model changed just before this evaluation
        self._computed: list[bool] = []  # of each evaluation so far
        self._latest = -1  # the last of them that was computed
        self._met: dict[int, Reason] = {}  # the jumps that the first plan did not foresee
        self._predictions: dict[Branch, Tensor] = {}  # samples, during an evaluation
        self._shares: dict[Branch, float] = {}

    @property
    def evaluations(self) -> int:
        return len(self._solver.sigmas)

    @property
    def _k(self) -> int:
        """This evaluation's number."""
        return len(self._computed)

    def is_last(self, sigma: float) -> bool:
        return self._k >= self.evaluations - 1

    def offset(self) -> Tensor | None:
        return joined([one.offset.value() for one in self._trackers]) if self._trackers[0].offset.basis else None

    def decide(self, now: Evaluation, probe: Probe, unread: Samples | None) -> Step:
        read = fetch(_to_read(now, unread))
        sigma, k = float(read["sigma"][0]), self._k
        doubt = self._watch.observe(sigma, read["x"], read.get("guided"), read.get("mask", np.ones(len(read["x"]))))
        if not all(np.isfinite(values).all() for values in read.values()):
            doubt = Reason.NOT_FINITE
        elif unread:
            self._read_shares({branch: read[branch] for branch in unread.predictions}, read["mixed"])
            self._read_misses({tracker: read[tracker] for tracker in unread.changes}, unread.step)
        if read.get("windows moved"):
            doubt = Reason.MOVING_WINDOWS
            self.log.note("The context windows move at every step. Choose a static schedule to use this cache.")
        self._adopt(self._watch.solver)
        plan = self._plan = self._plan or self._planner.plan(self._solver, self._computed, self._met)
        self._jumped = k in plan.jumps

        due = next(later for later in range(k, self.evaluations) if plan.reasons[later])
        reason = doubt or plan.reasons[k] or (None if sigma > 0 else Reason.PLANNED)
        self._note_solver(skipping=reason is None)
        return Step(sigma, reason, k - self._latest, due - self._latest)

    def _note_solver(self, skipping: bool) -> None:
        if self._solver.brownian:
            self.log.note("With this sampler, lowering the steps does as well as skipping them, or nearly.")
        elif skipping and self._solver.volatile:
            self.log.note("The sampler adds noise or uses CFG++, so fewer steps may be skipped.")
        if skipping and self._solver.guessed:
            self.log.note("The sampler could not be tried out beforehand, so skipped steps are corrected less well.")

    def _read_shares(self, predictions: dict[Branch, np.ndarray], guided: np.ndarray) -> None:
        """Each branch's share in what moved the latent at the last evaluation. Under CFG++ the negative has its own."""
        branches, self._shares = list(predictions), {}
        if branches and not all(self._computed):
            guided_share = self._solver.guided_share[self._k - 1]
            fitted = fitted_shares(guided, list(predictions.values()))
            self._shares = {branch: guided_share * share for branch, share in zip(branches, fitted, strict=True)}
            self._shares[next((branch for branch in branches if branch.role == 1), branches[0])] += 1 - guided_share

    def _read_misses(self, changes: dict[Tracker, np.ndarray], step: Step) -> None:
        for tracker, (error, change) in changes.items():
            if change and sum(self._computed[:-1]) > 1:  # before that there is no slope, and so no forecast to judge
                tracker.miss = float(error / change)
                step.miss = max(tracker.miss, step.miss or 0)

    def _adopt(self, solver: Solver) -> None:
        if solver is not self._solver:
            for tracker in self._trackers:
                tracker.adopt(solver)
            if solver.stochastic != self._solver.stochastic:  # y means something else from here on
                self._meet(Reason.STOCHASTIC)
                for tracker in self._trackers:
                    tracker.trends.clear()
            self._solver, self._plan = solver, None

    def _meet(self, jump: Reason) -> None:
        self._met[self._k], self._plan, self._jumped = jump, None, True

    def why_no_forecast(self, branch: Branch, sigma: float) -> Reason | None:
        return None if branch in self._trackers[0].trends else Reason.CHANGED

    def forecast(self, branch: Branch, x: Tensor, sigma: float, part: Hashable) -> Tensor:
        parts = zip(self._trackers, parts_of(x, self._streams), strict=True)
        prediction = joined([tracker.forecast(branch, self._k, own) for tracker, own in parts]).to(x.dtype)
        self._predictions[branch] = subsample(prediction)
        return prediction

    def observe(self, branch: Branch, x: Tensor, sigma: float, part: Hashable, value: Tensor) -> None:
        parts = zip(self._trackers, parts_of(x, self._streams), parts_of(value, self._streams), strict=True)
        for tracker, own, predicted in parts:
            tracker.observe(branch, self._k, own, predicted)
        self._predictions[branch] = subsample(value)

    def commit(self, now: Evaluation, guided: Tensor, learn: bool) -> tuple[Tensor, Samples]:
        assert now.step
        k = self._k
        changes: dict[Tracker, Tensor] = {}
        predictions, self._predictions = self._predictions, {}
        mixed = subsample(guided)
        if learn and now.branches and now.step.sigma > 0:
            if k and not self._jumped and set(now.branches) - self._trackers[0].trends.keys():
                self._meet(Reason.CHANGED)
            guided, changes = self._update(guided, now.mask)
        if k < self.evaluations:
            for tracker in self._trackers:
                tracker.advance(k)
        self._computed.append(now.step.computed)
        self._latest = k if now.step.computed else self._latest
        return guided, Samples(now.step, subsample(guided), mixed, predictions, changes)

    def _update(self, guided: Tensor, mask: Tensor | None) -> tuple[Tensor, dict[Tracker, Tensor]]:
        masks = [None] * len(self._streams) if mask is None else parts_of(mask, self._streams)
        mended, changes = [], {}
        for tracker, part, free in zip(self._trackers, parts_of(guided, self._streams), masks, strict=True):
            sizes = tracker.changes()
            if self._jumped:
                tracker.jump(self._k)
            elif sizes is not None:
                changes[tracker] = sizes
            mended.append(tracker.update(self._k, self._shares, part, free))
        return joined(mended).to(guided.dtype), changes

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.close()
