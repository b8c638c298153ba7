"""The rival caches. Each function returns a model that serves one run."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP, get_all_wrappers
from comfy_extras.nodes_easycache import EasyCacheNode
from oricache.nodes.host.families import block_keys, family_of
from oricache.nodes.host.probe import read_probe
from torch import Tensor

Args = dict[str, Any]
Past = dict[int, Tensor]  # by step
Schedule = Callable[[int, Callable[[], Tensor]], bool]  # whether to compute a step, given a way to read z


class _StackCache:
    """Skips the block stack. With no `forecast` of its output, adds its latest residual."""

    def __init__(self, schedule: Schedule, forecast: Callable[[Past, int], Tensor] | None) -> None:
        self._schedule, self._forecast = schedule, forecast
        self._step, self._compute = -1, True
        self._pasts: dict[tuple[int, ...], Past] = defaultdict(dict)

    def __call__(self, apply_model: Any, call: Args) -> Tensor:
        x, sigma, inputs = call["input"], call["timestep"], dict(call["c"])
        options, model = inputs.pop("transformer_options"), apply_model.__self__
        step = int((options["sample_sigmas"] - sigma[0]).abs().argmin())
        if step != self._step:
            self._step, self._compute = step, self._schedule(step, lambda: read_probe(model, x, sigma, inputs, options))
        keys = block_keys(model.diffusion_model)
        past = self._pasts[tuple(call["cond_or_uncond"])]
        hooks = {key: partial(self._visit, past, key == keys[0], key == keys[-1]) for key in keys}
        return apply_model(x, sigma, transformer_options={**options, "patches_replace": {"dit": hooks}}, **inputs)

    def _visit(self, past: Past, first: bool, last: bool, args: Args, extra: Args) -> Args:
        if first:
            self._entered = args["img"].clone()
        compute = self._compute or not past
        out = extra["original_block"](args) if compute else args
        if last:
            image = out["img"][:, -self._entered.shape[1] :]
            if self._forecast and compute:
                past[self._step] = image.clone()
            elif self._forecast:
                image.copy_(self._forecast(past, self._step))
            elif compute:
                past[0] = image - self._entered
            else:
                image.copy_(self._entered + past[0])
        return out


def _wrapped(model: Any, wrapper: Any) -> Any:
    model = model.clone()
    model.set_model_unet_function_wrapper(wrapper)
    return model


def fixed_steps(model: Any, computed: Collection[int], forecast: Any = None) -> Any:
    return _wrapped(model, _StackCache(lambda step, _: step in computed, forecast))


def fora(model: Any, steps: int, count: int, warm_up: int) -> Any:
    """A fixed interval (Selvaraju et al.), fractional where that is needed to compute `count` steps."""
    spaced = np.linspace(warm_up - 1, steps - 1, count - warm_up + 1).round()
    return fixed_steps(model, {*range(warm_up), *spaced})


def teacache(model: Any, steps: int, threshold: float, warm_up: int) -> Any:
    """Accumulated relative L1 change of z (Liu et al.), without the polynomial fitted to each real model."""
    total, before = 0.0, torch.empty(0)

    def schedule(step: int, probe: Callable[[], Tensor]) -> bool:
        nonlocal total, before
        z = probe().float()
        total += float((z - before).abs().mean() / before.abs().mean()) if step else 0.0
        compute = step < warm_up or step == steps - 1 or total >= threshold
        total, before = 0.0 if compute else total, z
        return compute

    return _wrapped(model, _StackCache(schedule, None))


def spectrum_steps(steps: int, growth: float) -> list[int]:
    """Five steps, then gaps that start at 2 and grow. The published growths are 0.75 and 3."""
    computed = list(range(5))
    while (following := computed[-1] + math.floor(2 + growth * (len(computed) - 5))) < steps:
        computed.append(following)
    return computed


def spectrum(model: Any, steps: int, growth: float, blend: float) -> Any:
    """A degree-4 Chebyshev ridge fit to the last block's output, with weight `blend` against a straight line."""

    def forecast(past: Past, step: int) -> Tensor:
        known = list(past)
        basis = np.polynomial.chebyshev.chebvander(2 * np.array([*known, step]) / (steps - 1) - 1, 4)
        seen, wanted = basis[:-1], basis[-1]
        weights = blend * wanted @ np.linalg.solve(seen.T @ seen + 0.1 * np.eye(5), seen.T)
        reach = (step - known[-1]) / (known[-1] - known[-2])
        weights[-2:] += (1 - blend) * np.array([-reach, 1 + reach])
        return torch.stack([value.float() * weight for weight, value in zip(weights, past.values(), strict=True)]).sum(
            0
        )

    return fixed_steps(model, spectrum_steps(steps, growth), forecast)


def easycache(model: Any, threshold: float, start: float, end: float) -> Any:
    """The host's own node, given a copy of the latent (it writes into its input) and a hook that SD3 lacks."""

    def wrapper(apply_model: Any, call: Args) -> Tensor:
        network = apply_model.__self__.diffusion_model
        forward = stock = network.forward
        if family_of(network).name == "SD3":
            wrappers = get_all_wrappers(WrappersMP.DIFFUSION_MODEL, call["c"]["transformer_options"])
            forward = WrapperExecutor.new_class_executor(stock, network, wrappers).execute
        with mock.patch.object(network, "forward", lambda x, *args, **kwargs: forward(x.clone(), *args, **kwargs)):
            return apply_model(call["input"], call["timestep"], **call["c"])

    return _wrapped(EasyCacheNode.execute(model, threshold, start, end, False)[0], wrapper)
