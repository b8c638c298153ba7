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

# normal comes before sgm_uniform, as their early levels are the same.
SCHEDULERS = ("simple", "normal", "beta", "karras", "sgm_uniform", "exponential", "linear_quadratic", "kl_optimal")
LONGEST = 2000  # steps of a full trajectory


def trajectory_of(sigmas: Sequence[float], sampling: ModelSampling) -> Trajectory:
    """A part of a schedule is traced to the scheduler that made it, so that two samplers agree on the whole."""
    positive = np.flatnonzero(sigmas)  # some packs pad with zeros
    own = list(sigmas[positive[0] : positive[-1] + 2] if len(positive) else sigmas[:1])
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


def packed_shape(shapes: Sequence[Sequence[int]]) -> torch.Size:
    """Of the sampler's latent, from its streams'."""
    return torch.Size([shapes[0][0], 1, sum(math.prod(shape[1:]) for shape in shapes)] if shapes[1:] else shapes[0])


def _kind(sampling: ModelSampling, model: Any) -> tuple[bool, float]:
    """Whether it is a flow model, and the multiple of the velocity that the sampler is handed, if not a picture.

    Other packs bring sampling classes of their own, so the object is tried on a few numbers.
    """
    sigma, zero, one = torch.tensor([0.5]), torch.zeros(1, 1, 1, 1), torch.ones(1, 1, 1, 1)
    flow = float(sampling.sigma_max) < 1.01 and bool(sampling.calculate_input(sigma, one) == 1)
    network_gives_velocity = flow and model.model_type.name in ("FLOW", "FLUX")
    if network_gives_velocity and not sampling.calculate_denoised(sigma, zero, one):
        return flow, float(sampling.calculate_denoised(sigma, one, zero))
    return flow, 0.0


def streams_of(patcher: ModelPatcher, shapes: Sequence[Sequence[int]]) -> list[Stream]:
    sampling = patcher.get_model_object("model_sampling")
    (flow, velocity), carried = _kind(sampling, patcher.model), hasattr(sampling, "audio_scale")  # after 0.30
    network, options = patcher.model.diffusion_model, patcher.model_options["transformer_options"]
    # MiniMax H3 denoises its audio at another shift than the sampler's.
    video, audio = (
        options.get(f"minimax_h3_sigma_shift_{name}", getattr(network, f"sigma_shift_{name}", 1.0))
        for name in ("video", "audio")
    )
    return [
        Stream(math.prod(shape[1:]), flow, audio / video if i else 1.0, carried, velocity=velocity)
        for i, shape in enumerate(shapes)
    ]
