"""The published forecasters and their schedules. Each is given the sigma of every evaluation of a run."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.fft import dctn, idctn
from torch import Tensor

Past = dict[int, Tensor]  # by evaluation
Forecast = Callable[[Past, int], Tensor]

BAND_EDGES = [1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2]


def _combined(weights: Sequence[float], past: Past) -> Tensor:
    return torch.stack([value.float() * weight for weight, value in zip(weights, past.values(), strict=True)]).sum(0)


def with_count(schedule: Callable[[float], list[int]], count: int) -> list[int]:
    """The schedule nearest `count` and not below it, of those that compute less as their knob grows."""
    low, high = 1e-9, 1e9
    for _ in range(40):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if len(schedule(middle)) >= count else (low, middle)
    return schedule(low)


def even_steps(steps: int, count: int, warm_up: int) -> list[int]:
    """A fixed interval, fractional where that is needed to compute `count` steps."""
    spaced = np.linspace(warm_up - 1, steps - 1, count - warm_up + 1).round().astype(int)
    return sorted({*range(warm_up), *spaced.tolist()})


def growing_steps(steps: int, growth: float, warm_up: int = 5, tail: int = 0) -> list[int]:
    """Spectrum's: gaps that start at 2 and grow. The published growths are 0.75 and 3; its packs add a tail of 3."""
    computed = list(range(warm_up))
    while (following := computed[-1] + math.floor(2 + growth * (len(computed) - warm_up))) < steps:
        computed.append(following)
    return sorted({*computed, *range(steps - tail, steps)})


def reuse(past: Past, _: int) -> Tensor:
    return past[max(past)]


def taylor(order: int) -> Forecast:
    """TaylorSeer (Liu et al.): a Taylor series in the step, from finite differences of the computed steps."""

    def forecast(past: Past, step: int) -> Tensor:
        steps = list(past)[-order - 1 :]
        values, total = [past[known].float() for known in steps], torch.zeros(())
        for power in range(len(steps)):
            total = total + values[-1] * (step - steps[-1]) ** power / math.factorial(power)
            gaps = np.diff(steps)[power:].tolist()
            values = [(b - a) / gap for (a, b), gap in zip(itertools.pairwise(values), gaps, strict=True)]
        return total

    return forecast


def spectrum(sigmas: Sequence[float], blend: float) -> Forecast:
    """A degree-4 Chebyshev ridge fit in sigma, with weight `blend` against a straight line."""
    times = 2 * (np.array(sigmas) - sigmas[0]) / (sigmas[-1] - sigmas[0]) - 1

    def forecast(past: Past, step: int) -> Tensor:
        known = times[list(past)]
        basis = np.polynomial.chebyshev.chebvander([*known, times[step]], 4)
        seen, wanted = basis[:-1], basis[-1]
        weights = blend * wanted @ np.linalg.solve(seen.T @ seen + 0.1 * np.eye(5), seen.T)
        reach = (times[step] - known[-1]) / (known[-1] - known[-2]) if known[-1] > known[-2] else 0.0
        weights[-2:] += (1 - blend) * np.array([-reach, 1 + reach])
        return _combined(weights.tolist(), past)

    return forecast


class SpecKCast:
    """Rajabi et al.: a Kalman filter with a decaying slope for each radial DCT band, on that band's own clock."""

    def __init__(self, noise_ratios: np.ndarray, clean: Tensor, slope_life: float) -> None:
        """Band powers are measured on `clean`, a batch of finished latents."""
        rows, columns = (np.arange(size) / size for size in clean.shape[-2:])
        radial = np.digitize(np.hypot(rows[:, None], columns) / math.sqrt(2), BAND_EDGES)
        self._band = np.unique(radial, return_inverse=True)[1].reshape(radial.shape)  # a small latent lacks some
        power = np.square(dctn(clean.float().numpy(), axes=(-2, -1), norm="ortho")).reshape(-1, *radial.shape).mean(0)
        self._sizes = np.bincount(self._band.ravel())
        self._powers = np.bincount(self._band.ravel(), power.ravel()) / self._sizes
        clocks = 1 / (1 + noise_ratios[:, None] / np.sqrt(self._powers))
        self._ticks = np.maximum(2 * np.diff(clocks, axis=0, prepend=clocks[:1]) / np.ptp(clocks, axis=0), 1e-9)
        self._slope_life = slope_life

    def _predict(self, covariance: np.ndarray, tick: np.ndarray, decay: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The transition of (value, slope) in each band, and the covariance after it."""
        move = np.array([[np.ones_like(tick), tick], [np.zeros_like(tick), decay]]).transpose(2, 0, 1)
        drift = np.array([[tick**3 / 3, tick**2 / 2], [tick**2 / 2, tick]]).transpose(2, 0, 1)
        return move, move @ covariance @ move.transpose(0, 2, 1) + drift

    @staticmethod
    def _observe(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gain = covariance[:, :, :1] / covariance[:, :1, :1].clip(1e-40)
        return gain, covariance - gain * covariance[:, :1]

    def __call__(self, past: Past, step: int) -> Tensor:
        known, bands = list(past), len(self._powers)
        state = np.zeros((bands, 2, len(known)))  # as weights on the computed steps
        state[:, 0, 0], covariance = 1, np.tile(np.diag([0, 100.0]), (bands, 1, 1))
        for now in range(known[0] + 1, step + 1):
            move, covariance = self._predict(covariance, self._ticks[now], np.exp(-self._ticks[now] / self._slope_life))
            state = move @ state
            if now in past:
                gain, covariance = self._observe(covariance)
                state = state + gain * (np.eye(len(known))[known.index(now)] - state[:, :1])
        spectra = dctn(torch.stack(list(past.values()), -3).float().cpu().numpy(), axes=(-2, -1), norm="ortho")
        mixed = (spectra * state[self._band, 0].transpose(2, 0, 1)).sum(-3)
        return torch.tensor(idctn(mixed, axes=(-2, -1), norm="ortho")).to(past[known[0]])

    def steps(self, threshold: float, by_power: bool) -> list[int]:
        """Computes where the summed variance passes the threshold. Early variance counts for more."""
        weights = self._sizes * (self._powers if by_power else 1)
        computed, count = [0], len(self._ticks)
        covariance = np.zeros((len(weights), 2, 2))
        for now in range(1, count):
            covariance = self._predict(covariance, self._ticks[now], np.full(len(weights), 0.9))[1]
            risk = math.exp(-0.6 * now / (count - 1)) * np.average(covariance[:, 0, 0], weights=weights)
            if now < 3 or now == count - 1 or risk > threshold:
                computed.append(now)
                covariance = self._observe(covariance)[1]
        return computed
