"""Reads a run's place in the full trajectory, and its latent's streams, from ComfyUI's objects."""

import math
from collections.abc import Sequence
from typing import Any

import comfy.model_sampling
import comfy.samplers
import numpy as np

from ..caching.profile import Stream
from ..caching.trajectory import TOLERANCE, Trajectory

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


def streams_of(patcher: ModelPatcher, shapes: Sequence[Sequence[int]]) -> list[Stream]:
    sampling = patcher.get_model_object("model_sampling")
    flow, carried = isinstance(sampling, comfy.model_sampling.CONST), hasattr(sampling, "audio_scale")  # after 0.30
    network, options = patcher.model.diffusion_model, patcher.model_options["transformer_options"]
    # MiniMax H3 denoises its audio at another shift than the sampler's.
    video, audio = (
        options.get(f"minimax_h3_sigma_shift_{name}", getattr(network, f"sigma_shift_{name}", 1.0))
        for name in ("video", "audio")
    )
    share = getattr(patcher.model, "open_share", 1.0)
    return [
        Stream(math.prod(shape[1:]), flow, audio / video if i else 1.0, carried, share)
        for i, shape in enumerate(shapes)
    ]
