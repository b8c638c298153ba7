"""Spends `tuned`'s budget over a run, and plans again when the sampler does the unexpected."""

import math
from collections.abc import Sequence

import numpy as np

from .budget import ALWAYS, WARM_UP, evaluation_budget, place
from .engine import Readings
from .reasons import Reason
from .solver import Solver, Watch
from .stream import Stream
from .trajectory import Trajectory

# Under a volatile solver the budget alone is not safe, as some magnify errors a hundred times more than others.
VOLATILE_COST = 2.2e-5  # per τ²; at the default τ the miniatures then keep about 35 dB or more
GUESSED = 8.0  # a solver that is taken for first order may magnify errors this much more
CHANGING_MASK = 8.0  # what it frees at each step is all fresh noise, and errors grow by about this much


class Policy:
    def __init__(self, tau: float, trajectory: Trajectory, streams: Sequence[Stream], solver: Solver | None) -> None:
        """With no `solver`, it is guessed from the real calls."""
        self._tau, self._trajectory, self._streams = tau, trajectory, streams
        self._watch = Watch(trajectory, solver, streams[0].flow)
        self.now, self.latest, self.due = -1, -1, 0  # evaluations: this one, the last computed, and the next planned
        self._spent, self._cost_left = 0, VOLATILE_COST * tau**2
        self._adopt(solver or Solver.first_order(trajectory.levels, np.zeros(trajectory.steps)))
        self._replan()

    def decide(self, sigma: float, readings: Readings) -> Reason | None:
        self.now += 1
        old = self.solver
        solver, doubt = self._watch.observe(sigma, readings["x"], readings.get("guided"), readings.get("mask"))
        if solver is not old:
            self._adopt(solver)
            resized = len(solver.sigmas) != len(old.sigmas)
            if resized or solver.volatile != old.volatile or (solver.volatile and self.latest == self.now - 1):
                self._replan()
        self.due = next((k for k in self.plan if k >= self.now), self.now)
        if reason := doubt or self._force_reasons[self.now]:
            return reason
        if self.due > self.now and sigma > 0:
            return None
        if self._budget >= len(solver.sigmas):
            return Reason.LOW_THRESHOLD if len(solver.sigmas) > ALWAYS else Reason.FEW_STEPS
        if self.now < WARM_UP:
            return Reason.WARM_UP
        return Reason.UNSTABLE if self._unstable else Reason.PLANNED

    def computed(self) -> list[int]:
        """The evaluations that are planned or forced."""
        return [k for k, reason in enumerate(self._force_reasons) if reason or k in self.plan]

    def allow_for_changing_mask(self) -> None:
        self._cost_left /= CHANGING_MASK
        self._replan()

    def commit_computed(self) -> range:
        """The gap of skipped evaluations that this one ends."""
        gap, self.latest, self._spent = range(self.latest + 1, self.now), self.now, self._spent + 1
        self._cost_left -= self.plan.get(self.now, 0.0) * self.solver.volatile
        return gap

    def _adopt(self, solver: Solver) -> None:
        self.solver, self._force_reasons = solver, solver.force_reasons()
        self.times = [-solver.clock(stream) for stream in self._streams]  # falling, as sigma does

    def _replan(self) -> None:
        """From the latest computed evaluation on, with what is left."""
        solver, start = self.solver, max(self.latest, 0)
        self._budget = evaluation_budget(self._tau, self._trajectory, solver, self._streams)
        limit = max(self._cost_left, 0) / (GUESSED if solver.guessed else 1) if solver.volatile else math.inf
        left = self._budget - max(self._spent - 1, 0)
        self.plan = place(solver, self._streams, left, start, limit)
        self._unstable = solver.volatile and left < len(self.plan) == len(solver.sigmas) - start
