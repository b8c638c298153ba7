"""Reads a run's place in the full trajectory, and its latent's streams, from ComfyUI's objects."""

import math
from collections.abc import Sequence
from typing import Any

import comfy.samplers
import numpy as np
import torch

from ..caching.trajectory import TOLERANCE, Trajectory
from ..caching.tuned.stream import Stream

ModelPatcher = Any
ModelSampling = Any
Shapes = Sequence[Sequence[int]]  # of a latent's streams

# normal comes before sgm_uniform, as their early levels are the same.
SCHEDULERS = ("simple", "normal", "beta", "karras", "sgm_uniform", "exponential", "linear_quadratic", "kl_optimal")
LONGEST = 2000  # steps of a full trajectory


def unpadded(sigmas: Sequence[float]) -> list[float]:
    """Some packs pad a schedule with zeros."""
    positive = np.flatnonzero(sigmas)
    return list(sigmas[positive[0] : positive[-1] + 2] if len(positive) else sigmas[:1])


def trajectory_of(sigmas: Sequence[float], sampling: ModelSampling) -> Trajectory:
    """A part of a schedule is traced to the scheduler that made it, so that two samplers agree on the whole."""
    own = unpadded(sigmas)
    if len(own) < 2 or (own[0] >= 0.999 * float(sampling.sigma_max) and own[-1] <= float(sampling.sigma_min)):
        return Trajectory(own)
    guesses = []
    for scheduler in SCHEDULERS:
        steps = 2 * (len(own) - 1)
        for _ in range(3):
            full = comfy.samplers.calculate_sigmas(sampling, scheduler, steps).cpu().double().numpy()
            first, last = np.interp([-own[0], -own[-1]], -full, np.arange(len(full)))
            before, after = full[: round(first)], full[round(last) + 1 :]
            guesses.append(Trajectory(own, before.tolist(), after.tolist()))
            part = full[len(before) : len(full) - len(after)]
            if len(part) == len(own) and np.allclose(part, own, TOLERANCE):
                return guesses[-1]
            steps = int(np.clip(round(steps * (len(own) - 1) / max(last - first, 0.1)), 2, LONGEST))
    return guesses[2]  # the simple scheduler's best


def resampled(sigmas: Sequence[float], steps: int) -> torch.Tensor:
    """The same curve of noise levels, in another number of steps."""
    return torch.tensor(np.interp(np.linspace(0, len(sigmas) - 1, steps + 1), range(len(sigmas)), sigmas)).float()


def packed_shape(shapes: Shapes) -> torch.Size:
    """Of the sampler's latent, from its streams'."""
    return torch.Size([shapes[0][0], 1, sum(math.prod(shape[1:]) for shape in shapes)] if shapes[1:] else shapes[0])


def _is_flow(sampling: ModelSampling) -> bool:
    """Other packs bring sampling classes of their own, so the object is tried on a few numbers."""
    one = torch.ones(1, 1, 1, 1)
    return float(sampling.sigma_max) < 1.01 and bool(sampling.calculate_input(torch.tensor([0.5]), one) == 1)


def velocity_multiple(patcher: ModelPatcher) -> float | None:
    """What the sampler is handed: 0 for a picture, or else this multiple of the velocity, or None for neither."""
    sampling = patcher.get_model_object("model_sampling")
    if not _is_flow(sampling) or patcher.model.model_type.name not in ("FLOW", "FLUX"):
        return 0.0
    sigmas, zero, one = torch.tensor([0.25, 0.6]), torch.zeros(2, 1, 1, 1), torch.ones(2, 1, 1, 1)
    per_x, per_velocity = (sampling.calculate_denoised(sigmas, *pair).flatten() for pair in ((zero, one), (one, zero)))
    if (per_x == 1).all() and per_velocity.allclose(-sigmas):
        return 0.0
    return float(per_velocity[0]) if not per_x.any() and per_velocity[0] == per_velocity[1] else None


def streams_of(patcher: ModelPatcher, shapes: Shapes) -> list[Stream]:
    sampling = patcher.get_model_object("model_sampling")
    flow, carried = _is_flow(sampling), hasattr(sampling, "audio_scale")  # after 0.30
    network, options = patcher.model.diffusion_model, patcher.model_options["transformer_options"]
    # MiniMax H3 denoises its audio at another shift than the sampler's.
    video, audio = (
        options.get(f"minimax_h3_sigma_shift_{name}", getattr(network, f"sigma_shift_{name}", 1.0))
        for name in ("video", "audio")
    )
    return [Stream(math.prod(shape[1:]), flow, audio / video if i else 1.0, carried) for i, shape in enumerate(shapes)]
