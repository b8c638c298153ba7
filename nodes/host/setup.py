"""What is worked out before a run's first evaluation, and the engines that are made from it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..caching.engine import Engine, Method
from ..caching.reasons import Reason
from ..caching.trajectory import Trajectory
from ..caching.tuned.method import Tuned
from ..caching.tuned.plan import Planner
from ..caching.tuned.solver import Solver
from ..caching.tuned.stream import Stream
from ..reporting.record import Record
from .calls import Guider, network_of
from .dry_run import Sampler, solver_of
from .neighbours.survey import Neighbours
from .neighbours.switches import switches_of
from .passes import Passes
from .profiles import identity
from .request import Request
from .schedule import ModelPatcher, Shapes, streams_of, trajectory_of, unpadded, velocity_multiple

STATEFUL_NETWORKS = {"CausalWanModel"}


def why_off(request: Request, patcher: ModelPatcher, sigmas: Sequence[float]) -> Reason | None:
    """What the settings, the model and the schedule alone can tell."""
    if request.calibration:
        return Reason.CALIBRATING
    if not request.settings.tau:
        return Reason.OFF
    if type(network_of(patcher.model)).__name__ in STATEFUL_NETWORKS:
        return Reason.STATEFUL
    if len(levels := unpadded(sigmas)) < 2:
        return Reason.FEW_STEPS
    return Reason.RISING if (np.diff(levels) > 0).any() else None


def strongest_scale(cfg: Any) -> float:
    """A guider's `cfg` may be a number, several numbers, or anything else."""
    try:
        scale = float(torch.as_tensor(list(cfg.values()) if isinstance(cfg, dict) else cfg).max())
    except (TypeError, ValueError, RuntimeError):
        return 1.0
    return scale if math.isfinite(scale) else 1.0


class Setup:
    def __init__(self, request: Request, guider: Guider, shapes: Shapes, sigmas: Tensor, record: Record) -> None:
        self._request, self._patcher, self._shapes, self._record = request, guider.model_patcher, shapes, record
        self._sigmas, self._cfg = sigmas.cpu(), strongest_scale(getattr(guider, "cfg", 1.0))
        self._sampling, levels = self._patcher.get_model_object("model_sampling"), self._sigmas.tolist()
        self.trajectory = Trajectory(levels) if request.own_schedule else trajectory_of(levels, self._sampling)
        self.off = why_off(request, self._patcher, levels)
        self.tried: Solver | None = None  # what a dry run found of the sampler
        self._planner: Planner | None = None

    def prepare(self, sampler: Sampler, neighbours: Neighbours) -> None:
        """For a run that is not off."""
        request = self._request
        if request.settings.method == "paper":
            self._record.probe = "first block"
            if request.profile:
                self._record.note("The profile is not used, as it serves method=tuned alone.")
            return
        self._record.probe = "predictions"
        self.tried = solver_of(sampler, self._sigmas, self._sampling, self._cfg)
        velocity = 0.0 if self.tried and self.tried.takes_pictures else velocity_multiple(self._patcher)
        if velocity is None or (self.tried and not self.tried.takes_pictures and not velocity):
            self.off = Reason.OTHER_PREDICTION
            return
        streams: Sequence[Stream] = [
            replace(one, open_share=request.open_share, velocity=velocity)
            for one in streams_of(self._patcher, self._shapes)
        ]
        if request.profile:
            streams, note = request.profile.applied(*identity(self._patcher), self.trajectory, streams)
            self._record.note(note)
        switches = switches_of(neighbours.widgets, self._sampling, self.trajectory)
        self._planner = Planner(request.settings, self.trajectory, streams, switches, neighbours.may_cut_windows)

    def leave_out_first(self, sigma: float) -> None:
        """The first evaluation ran no model, so the run begins with the next, which is at `sigma`."""
        first = min(int(self.trajectory.step_of(sigma)), self.trajectory.steps - 1)
        self.trajectory = replace(self.trajectory, sigmas=self.trajectory.sigmas[first:])
        self.tried = self.tried and self.tried.without_first()

    def new_passes(self, rest: Trajectory | None) -> Passes:
        """With an engine for the whole trajectory, or for the rest of it."""
        request, path = self._request, rest or self.trajectory

        def engine(method: Method[Any]) -> Engine:
            return Engine(method, request.forced, request.section)

        if self.off:
            return Passes(engine(Method(request.settings, path, self._record)))
        if not self._planner:
            from .blocks.skipping import BlockPasses

            return BlockPasses(engine(request.paper(path, self._record)))
        guess = Solver.euler(path.levels, np.zeros(path.steps), self._planner.streams[0], self._cfg)
        solver = guess if rest else self.tried or guess
        return Passes(engine(Tuned(replace(self._planner, trajectory=path), solver, self._record)))
