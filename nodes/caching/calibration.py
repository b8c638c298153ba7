"""A run that computes every step, and finds from it where the model settles its layout and what skipping costs."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from .budget import PRESETS
from .engine import Method, Readings
from .measurement import Measurement, Spectrometer
from .policy import Policy
from .profile import MOST_FACTOR, Part, advice_text
from .reasons import Reason
from .record import Record, Step
from .settings import CacheSettings
from .solver import Solver
from .state import Branch
from .stream import Stream, parts_of
from .tensors import fetch
from .trajectory import Trajectory

FEWEST = 5  # evaluations
USUAL_NOVELTY = 0.7  # what a run adds to a latent of unit variance, of which the prompt gives about half
USUAL_RANGE = 2.5  # within this factor of it, the assumed layout did as well as the measured one
SETTLED = 1.5  # on a stream's clock; a run that ends earlier has not shown its layout
CLOSE = 28.0  # dB of signal over expected error, where the miniatures' PSNR is about 40


class Calibration(Method):
    def __init__(
        self,
        settings: CacheSettings,
        trajectory: Trajectory,
        record: Record,
        streams: Sequence[Stream],
        solver: Solver | None,
        shapes: Sequence[Sequence[int]],
        on_measured: Callable[[Part], None],
    ) -> None:
        super().__init__(settings, trajectory, record)
        self._streams, self._shapes, self._on_measured = streams, shapes, on_measured
        self._policy = Policy(0.0, trajectory, streams, solver)
        self._meters: list[Spectrometer] = []
        self._spectra: list[list[np.ndarray]] = []  # by evaluation, of each stream's x and then of its prediction

    @property
    def evaluations(self) -> int:
        return len(self._policy.solver.sigmas)

    def measure(self, x: Tensor) -> None:
        self._meters = self._meters or [Spectrometer(shape, x.device) for shape in self._shapes]
        self.state.sample_latent(x)
        self._sample("spectra of x", x)

    def _sample(self, name: str, latent: Tensor) -> None:
        if latent.numel() == sum(map(math.prod, self._shapes)):
            for index, part in enumerate(parts_of(latent, self._streams)):
                self.state.unread[name, index] = self._meters[index](part)

    def _read(self, readings: Readings) -> None:
        for name in ("spectra of the prediction", "spectra of x"):
            found = [readings[name, i].astype(np.float32) for i in range(len(self._streams)) if (name, i) in readings]
            if found and name == "spectra of x":
                self._spectra.append(found)
            elif found:
                self._spectra[-1] += found

    def decide(self, sigma: float, readings: Readings) -> Reason:
        self._read(readings)
        if "x" in readings:
            self._policy.decide(sigma, readings)
            self._policy.commit_computed()
        return Reason.CALIBRATING

    def weights(self, branch: Branch, key: Hashable, sigma: float) -> list[float]:
        return []

    def commit(self, step: Step, branches: list[Branch], guided: Tensor) -> Tensor:
        self.state.sample_guided(guided)
        self._sample("spectra of the prediction", guided)
        return guided

    def finish(self) -> None:
        self._read(fetch(self.state.unread) if self.state.unread else {})
        solver, count = self._policy.solver, len(self._streams)
        whole = len(self._spectra) == len(solver.sigmas) and all(len(row) == 2 * count for row in self._spectra)
        if not (whole and all(np.isfinite(one).all() for row in self._spectra for one in row)):
            self.record.note("No profile was made, as the run could not be followed to its end.")
        elif len(self._spectra) < FEWEST:
            self.record.note(f"No profile was made: the run is too short to measure. {advice_text('')}")
        else:
            measurements = [
                Measurement(
                    stream, solver, meter, *(np.array([row[i] for row in self._spectra]) for i in (n, count + n))
                )
                for n, (stream, meter) in enumerate(zip(self._streams, self._meters, strict=True))
            ]
            part = self._fit(solver, measurements)
            self.record.note(f"Calibrated. {advice_text(part.advice)}")
            self._on_measured(part)

    def _fit(self, solver: Solver, measurements: list[Measurement]) -> Part:
        streams = []
        for stream, measurement in zip(self._streams, measurements, strict=True):
            factor = float(np.clip(measurement.novelty / USUAL_NOVELTY, 1 / MOST_FACTOR, MOST_FACTOR))
            settled = stream.clock(solver.sigmas[-1]) > SETTLED
            unusual = settled and not 1 / USUAL_RANGE < factor < USUAL_RANGE
            streams.append(replace(stream, measured=round(factor, 4) if unusual else 1.0))
        advice = ""
        for preset, tau in PRESETS.items():
            plan = Policy(tau, self.trajectory, streams, solver).computed()
            if min(one.snr(stream, plan) for one, stream in zip(measurements, streams, strict=True)) < CLOSE:
                break
            advice = preset if len(plan) < len(solver.sigmas) else ""
        first, last = (float(f"{sigma:.4g}") for sigma in self.trajectory.levels[[0, -1]])
        sizes, factors = zip(*((stream.elements, stream.measured) for stream in streams), strict=True)
        return Part(first, last, sizes, factors, advice)
