"""`method=tuned`: a budgeted schedule, and forecasts of each conditioning's whole prediction."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..caching.budget import Budget
from ..caching.oricache import ProbeTrack, score
from ..caching.prediction import PredictionLane, Skipped
from ..caching.record import Reason, Record, Step
from ..caching.sampler_watch import SamplerWatch
from ..caching.settings import OriCacheSettings
from ..caching.tensors import subsample
from ..caching.trajectory import Trajectory
from .calls import Call
from .probe import ProbeUnavailable

PROBE_SIZE = 1 << 16
WATCHED_SIZE = 1 << 10
LATENT_TRUST = 0.5  # between computed steps, the latent's path is partly the cache's own forecast


class Tuned:
    def __init__(self, settings: OriCacheSettings, trajectory: Trajectory, record: Record, mask: Tensor | None) -> None:
        self._settings, self._trajectory, self._record, self._mask = settings, trajectory, record, mask
        self._budget = Budget(settings.tau, trajectory)
        self._watch = SamplerWatch(trajectory)
        self._track = ProbeTrack()
        self._watched: Tensor | None = None
        self._guided: list[Tensor] = []  # the last evaluation's, once there is one
        self._gap: list[Skipped] = []

    @property
    def level(self) -> tuple[float, float]:
        return self._budget.total, self._budget.threshold

    @property
    def evaluations_per_step(self) -> int:
        return self._watch.evaluations_per_step

    def measure(self, call: Call, latent: Tensor) -> list[Tensor]:
        return [self._track.advance(self._probe(call, latent)), self._sample(latent), *self._guided]

    def weigh(self, sigma: float, readings: list[np.ndarray]) -> Reason | None:
        products, latent, *guided = readings
        step_score = score(products.tolist(), self._settings.score) if len(products) else 0.0
        finite = math.isfinite(step_score)
        concern = self._watch.observe(sigma, latent, guided)
        step = self._trajectory.step_of(sigma)
        reason = self._budget.weigh(step, step_score if finite else None, self.evaluations_per_step, self._watch.rough)
        if self._watch.rough and not concern:
            self._record.note("The sampler adds noise or uses CFG++, so fewer steps are skipped.")
        return concern or (reason if finite else Reason.NOT_FINITE)

    def settle(self, step: Step, guided: Tensor) -> None:
        self._budget.settle(step.computed)
        self._guided = [self._sample(guided)]
        self._gap = [] if step.computed else [*self._gap, Skipped(step.sigma, self._stride(step.sigma))]

    def new_lane(self) -> PredictionLane:
        return PredictionLane(self._settings)

    def run_pass(
        self, executor: Any, call: Call, lanes: dict[int, PredictionLane], sigma: float, skip: bool
    ) -> list[Tensor]:
        if skip:
            predictions = [
                lanes[i].forecast(call.x, sigma) if i in lanes else torch.zeros_like(call.x)
                for i in range(len(call.conds))
            ]
        else:
            predictions = list(executor(*call.arguments))
            gap = self._gap if self._watch.is_euler else []
            for index, lane in lanes.items():
                if self._watch.rough:
                    lane.roughen()
                predictions[index] = lane.learn(call.x, sigma, predictions[index], gap, self._stride(sigma))
        return predictions

    def _stride(self, sigma: float) -> float:
        step = min(int(self._trajectory.step_of(sigma)) + 1, self._trajectory.steps)
        return self._trajectory.sigmas[step] - sigma

    def _probe(self, call: Call, latent: Tensor) -> Tensor:
        thinned = partial(subsample, size=PROBE_SIZE)
        if self._record.probe != "latent":
            try:
                for probe in call.probes(thinned):
                    return probe
            except ProbeUnavailable as cause:
                self._record.probe, self._budget.trust = "latent", LATENT_TRUST
                self._record.note(f"The cache watches the latent instead of the first block: {cause}.")
        return thinned(latent)

    def _sample(self, latent: Tensor) -> Tensor:
        """The same few elements each time, from where an inpainting mask leaves the sampler alone."""
        if self._watched is None:
            size = latent[0].numel()
            places = torch.randint(size, (16 * WATCHED_SIZE,), generator=torch.Generator().manual_seed(0))
            if self._mask is not None:
                freedom = self._mask[0].flatten()[places].cpu()
                places = places[freedom == freedom.max()]
            self._watched = places[:WATCHED_SIZE].to(latent.device)
        return latent[0].flatten()[self._watched]
