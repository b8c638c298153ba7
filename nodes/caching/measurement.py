"""What skipping any steps would have cost, from the spectra of one uncached run. See docs/methods.md."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .forecast import ROUGHNESS, kriging, slope_kept
from .solver import Solver
from .stream import Stream

BAND_EDGES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of the highest frequency
PER_BAND = 1024  # Fourier coefficients kept
UNFOLLOWED = 0.6  # how much of a forecast's miss the assumed Jacobian gets wrong
MOST_SNR = 80.0  # dB


class Spectrometer:
    """Samples the same Fourier coefficients, in each frequency band, of tensors of one shape."""

    def __init__(self, shape: Sequence[int], device: torch.device) -> None:
        self._shape, self._axes = tuple(shape), tuple(range(-min(len(shape) - 2, 2), 0))
        sizes = [shape[axis] for axis in self._axes]
        grid = np.meshgrid(*map(np.fft.fftfreq, sizes[:-1]), np.fft.rfftfreq(sizes[-1]), indexing="ij")
        band_of = np.digitize(2 * np.linalg.norm(grid, axis=0), BAND_EDGES).ravel()
        planes, chance = math.prod(shape) // math.prod(sizes), np.random.default_rng(0)
        places, counts = [], []
        for band in np.unique(band_of):
            cells = np.flatnonzero(band_of == band)
            chosen = chance.choice(planes * len(cells), min(PER_BAND, planes * len(cells)), replace=False)
            places.append(chosen // len(cells) * len(band_of) + cells[chosen % len(cells)])
            counts.append(len(cells))
        self._places = torch.from_numpy(np.concatenate(places)).to(device)
        self.bands = np.repeat(np.arange(len(places)), [2 * len(chosen) for chosen in places])  # of each value
        self.shares = np.array(counts) / len(band_of)  # of all coefficients, in each band

    def __call__(self, values: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(values.reshape(self._shape).float(), dim=self._axes, norm="ortho")
        return torch.view_as_real(spectrum).reshape(-1, 2)[self._places].flatten()


class Measurement:
    """One stream's y at every evaluation of a run, as a Gram matrix for each band."""

    def __init__(
        self, stream: Stream, solver: Solver, meter: Spectrometer, x: np.ndarray, denoised: np.ndarray
    ) -> None:
        follows, scales = np.array([stream.split(sigma, solver.stochastic) for sigma in solver.sigmas]).T
        y = (denoised - follows[:, None] * x) / scales[:, None]
        y -= y.mean(0)
        bands = [meter.bands == band for band in range(len(meter.shares))]
        self._grams = np.array([2 * y[:, b] @ y[:, b].T / b.sum() for b in bands]) * meter.shares[:, None, None]
        # What the first prediction already held was given by the conditioning, and no error can change it.
        signal, self._powers = (
            np.array([2 * np.square(latent[band]).mean() + 1e-20 for band in bands])
            for latent in (denoised[-1], denoised[-1] - denoised[0])
        )
        self._signal, self._solver = float(signal @ meter.shares), solver
        # The root mean square of what the run added. Guidance overshoots at first, so the result itself bounds it.
        self.novelty = math.sqrt(min(self._powers @ meter.shares, self._signal))
        self._levels = np.minimum.accumulate(stream.level(solver.sigmas))
        self._moves = scales * np.append(1 - self._levels[1:] / self._levels[:-1], 1)  # of x, for each unit of y

    def snr(self, stream: Stream, plan: Sequence[int]) -> float:
        """The result's power over its expected error, in dB, if only these evaluations were computed."""
        times = self._solver.clock(stream)
        gaps = zip([plan[0], *plan], itertools.pairwise(plan), strict=False)
        error = sum(self._error(times, before, start, end) for before, (start, end) in gaps if end - start > 1)
        return min(10 * math.log10(self._signal / max(error, 1e-30)), MOST_SNR)

    def _error(self, times: np.ndarray, before: int, start: int, end: int) -> float:
        """What hindsight leaves of one gap's error, and what the forecast's miss does to the step that ends it."""
        inner, levels, roughness = np.arange(start + 1, end), self._levels, ROUGHNESS[self._solver.stochastic]
        moves = self._moves[inner] * levels[end] / levels[inner + 1]
        used = np.array([before, start, end, *inner])
        left, missed = np.append(np.zeros(3), moves), np.append([0, -moves.sum(), 0], moves)
        left[:3] = -moves @ kriging(times[used[:3]], times[inner], roughness)
        if (behind := times[start] - times[before]) > 0:
            aheads = (times[inner] - times[start]).clip(1e-9)
            reach = moves @ (aheads / behind * slope_kept(aheads, behind, roughness))
            missed[:2] += reach, -reach
        ratios = levels[[start, end]] / (1.001 - levels[[start, end]])
        missed *= UNFOLLOWED * min(math.log(ratios[0] / ratios[1]), 1)
        kept = self._powers / ((1 - levels[end]) ** 2 * self._powers + levels[end] ** 2)  # by a Gaussian picture
        gram = np.tensordot(kept, self._grams[:, used[:, None], used], 1)
        return float(left @ gram @ left + missed @ gram @ missed)
