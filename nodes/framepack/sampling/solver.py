"""FramePack's noise levels, and UniPC (Zhao et al., arXiv 2302.04867) as FramePack sets it up."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_ORDER = 3


def shift_for(tokens: int) -> float:
    return min(7.0, math.exp(0.5 + (1.15 - 0.5) * (tokens - 256) / (4096 - 256)))


def noise_levels(steps: int, shift: float) -> list[float]:
    even = torch.linspace(1, 0, steps + 1)
    return (shift / (shift + (1 / even - 1))).tolist()


def _weights(ratios: list[float], h: float) -> list[float]:
    """Solves the paper's order conditions, with B(h) = h. The lowest order takes one half."""
    if len(ratios) < 2:
        return [0.5] * len(ratios)
    phi, targets = math.expm1(-h), []
    for k in range(1, len(ratios) + 1):
        phi = phi / -h - 1 / math.factorial(k)
        targets.append(phi * math.factorial(k) / -h)
    return np.linalg.solve(np.vander(ratios, increasing=True).T, targets).tolist()


def _step(x: Tensor, sigma: float, target: float, denoised: Tensor, others: list[tuple[float, Tensor]]) -> Tensor:
    """From `sigma` to `target`, refined by other (sigma, denoised) points. Time is −ln σ, and α = 1."""
    h = math.log(sigma / target)
    ratios = [math.log(sigma / level) / h for level, _ in others]
    x = torch.lerp(denoised, x, target / sigma)
    for weight, ratio, (_, other) in zip(_weights(ratios, h), ratios, others, strict=True):
        x = x + h * weight / ratio * (other - denoised)
    return x


def sample_unipc(
    model: Callable[..., Tensor],
    x: Tensor,
    sigmas: Tensor,
    extra_args: dict[str, Any],
    callback: Callable[..., None] | None,
    **_: Any,
) -> Tensor:
    """A k-diffusion sampler. Evaluates once per step and returns its last prediction, with no step to zero."""
    past: list[tuple[float, Tensor]] = []  # (sigma, denoised), newest first
    for step, sigma in enumerate(sigmas[:-1].tolist()):
        predicted = _step(x, past[0][0], sigma, past[0][1], past[1:]) if past else x
        denoised = model(predicted, x.new_full(x.shape[:1], sigma), **extra_args)
        if callback:
            callback({"i": step, "x": predicted, "denoised": denoised})
        if past:
            x = _step(x, past[0][0], sigma, past[0][1], [*past[1:], (sigma, denoised)])
        past = [(sigma, denoised), *past][:MAX_ORDER]
    return past[0][1]
