"""Learns a sampler's recurrence before step 0, by running it on a few numbers with a stand-in for the model."""

import contextlib
import copy
import inspect
import random
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType, SimpleNamespace
from typing import Any

import comfy.samplers
import numpy as np
import torch
from torch import Tensor

from ..caching.tuned.solver import Solver
from .neighbours.objects import captured

Sampler = Any
ModelSampling = Any

LAGS = 16  # evaluations; ComfyUI's multistep samplers reach back four, and some echo for longer
LOUD = 2.0**50  # so far above the sampler's own noise that one run shows both
MOST_PER_STEP = 12  # evaluations
# The stand-in latent's columns. Evaluation k predicts LOUD in column k % LAGS, and its negative in the next LAGS.
START, MIXED, QUIET, WIDTH = 2 * LAGS, 2 * LAGS + 1, 2 * LAGS + 2, 2 * LAGS + 2 + 256


def _holds_no_state(value: Any) -> bool:
    """A generator or tensor among a sampler's options could be spent or changed by the dry run."""
    if isinstance(value, comfy.samplers.KSAMPLER):
        value = value.extra_options
    if isinstance(value, dict | list | tuple):
        return all(map(_holds_no_state, value.values() if isinstance(value, dict) else value))
    if isinstance(value, FunctionType):
        return all(map(_holds_no_state, captured(value).values()))
    return value is None or isinstance(value, int | float | str)


@contextlib.contextmanager
def _forked_generators() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class _StandIn:
    """Offers nothing of the real model but its noise schedule, so a sampler that needs more fails harmlessly."""

    def __init__(self, sampling: ModelSampling, sigmas: Tensor) -> None:
        patcher = SimpleNamespace(get_model_object={"model_sampling": sampling}.__getitem__)
        self.inner_model = SimpleNamespace(
            inner_model=SimpleNamespace(model_sampling=sampling), model_patcher=patcher, cfg=1.0
        )
        self.sigmas, self.mix = sigmas, torch.rand(START + 1, generator=torch.Generator().manual_seed(0)) - 0.5
        self.latents: list[Tensor] = []
        self.levels: list[Tensor] = []

    def loud(self, column: int) -> Tensor:
        latent = torch.zeros(1, 1, 1, WIDTH)
        latent[..., column], latent[..., MIXED] = LOUD, LOUD * self.mix[column]
        return latent

    def __call__(self, x: Tensor, sigma: Tensor, model_options: dict[str, Any], **_: Any) -> Tensor:
        steps_begun = 1 + np.count_nonzero(self.sigmas.numpy() >= float(sigma))
        if x.shape != (1, 1, 1, WIDTH) or len(self.levels) > MOST_PER_STEP * steps_begun:
            raise ValueError("not a plain solver")
        column = len(self.levels) % LAGS
        self.latents.append(x.clone())
        self.levels.append(sigma.flatten()[0].clone())
        denoised = self.loud(column)
        if len(self.levels) == 1:  # some samplers keep nothing of the first latent, and the carry must still show
            denoised += 1e-3 * self.loud(START)
        for function in model_options.get("sampler_post_cfg_function", ()):  # how CFG++ gets the negative
            denoised = function({"denoised": denoised, "uncond_denoised": self.loud(LAGS + column)})
        return denoised


def solver_of(sampler: Sampler, sigmas: Tensor, sampling: ModelSampling, cfg: float = 1.0) -> Solver | None:
    """None if the sampler cannot safely be tried, or is not linear in the predictions."""
    if type(sampler).sample is not comfy.samplers.KSAMPLER.sample:
        return None
    model = _StandIn(sampling, sigmas.to("cpu", copy=True))
    try:
        if not _holds_no_state(sampler):
            return None
        options = copy.deepcopy(sampler.extra_options) | {"extra_args": {"model_options": {}, "seed": 0}}
        if "noise_sampler" in inspect.signature(sampler.sampler_function).parameters:
            # A Brownian tree would take most of the time.
            options["noise_sampler"] = lambda *_: torch.randn(1, 1, 1, WIDTH)
        with _forked_generators():
            result = sampler.sampler_function(
                model, model.loud(START), model.sigmas, callback=lambda _: None, disable=True, **options
            )
        rows = torch.cat([*model.latents, result]).flatten(1).double().numpy()
    except Exception:  # other packs' code, on a model that it did not expect
        return None
    if not model.levels:
        return None
    solver = _recurrence(rows, torch.stack(model.levels).double().numpy(), model.mix.numpy())
    return solver and replace(solver, cfg=cfg, brownian=solver.stochastic and _is_brownian(sampler.sampler_function))


def _is_brownian(function: Any, depth: int = 1) -> bool:
    """Whether its code, or that of a function it calls, names a Brownian noise sampler."""
    function = inspect.unwrap(function)
    names = function.__code__.co_names if isinstance(function, FunctionType) else ()
    called = (function.__globals__.get(name) for name in names if depth)
    return any("Brownian" in name for name in names) or any(_is_brownian(one, depth - 1) for one in called)


def _recurrence(rows: np.ndarray, sigmas: np.ndarray, mix: np.ndarray) -> Solver | None:
    responses, quiet = rows[:, :MIXED] / LOUD, rows[:, QUIET:]
    linear = abs(responses @ mix - rows[:, MIXED] / LOUD) <= 1e-3 * (1 + abs(responses).sum(1))
    heeded = abs(responses[-1, :START]).sum() > 1e-3  # a sampler that clamps would look linear, and deaf
    if not (np.isfinite(rows).all() and linear.all() and heeded and abs(quiet).max() < 1e-9 * LOUD):
        return None
    start = responses[:, START]
    alive = abs(start) * LOUD > 1e3 * (quiet.std(1) + 1e-20)
    carry = np.append(1, np.divide(start[1:], start[:-1], out=np.zeros(len(sigmas)), where=alive[1:] & alive[:-1]))
    added = rows - carry[:, None] * np.roll(rows, 1, 0)
    added[0] = 0
    columns = (np.arange(len(rows))[:, None] - 1 - np.arange(LAGS)) % LAGS
    gains = np.stack([np.take_along_axis(added, first + columns, 1) for first in (0, LAGS)], 1) / LOUD
    fresh = added[:-1, QUIET:].std(1) / sigmas.clip(1e-12)
    outputs = 2 if abs(gains[:, 1]).max() > 1e-6 else 1
    lags = 1 + np.flatnonzero(abs(gains).max((0, 1)) > 1e-4).max(initial=0)
    return Solver(sigmas, carry, gains[:, :outputs, :lags].copy(), fresh)
