"""The rival caches, as model patches. Each function returns a model that serves one run of `steps` evaluations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from unittest import mock

import comfy.model_sampling
import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP, get_all_wrappers
from comfy_extras.nodes_easycache import EasyCacheNode
from oricache.nodes.host.blocks.families import block_keys
from oricache.nodes.host.blocks.probe import read_probe
from torch import Tensor

from .forecasts import Forecast, Past, even_steps, reuse

Args = dict[str, Any]
Schedule = Callable[[int, Callable[[], Tensor]], bool]  # whether to compute a step, given a way to read z


class _Cache:
    """A model function wrapper that counts evaluations. Each of FramePack's sections starts afresh."""

    def __init__(self, steps: int, schedule: Schedule, forecast: Forecast = reuse) -> None:
        self._steps, self._schedule, self._forecast = steps, schedule, forecast
        self._calls: Counter[tuple[int, ...]] = Counter()
        self._step, self._compute = -1, True
        self._pasts: dict[Any, Any] = defaultdict(dict)

    def __call__(self, apply_model: Any, call: Args) -> Tensor:
        x, sigma, inputs = call["input"], call["timestep"], dict(call["c"])
        options, model, rows = inputs.pop("transformer_options"), apply_model.__self__, tuple(call["cond_or_uncond"])
        step, self._calls[rows] = self._calls[rows] % self._steps, self._calls[rows] + 1
        if step != self._step:
            self._step, self._compute = step, self._schedule(step, lambda: read_probe(model, x, sigma, inputs, options))
        if not step:
            self._pasts[rows].clear()

        def run(**changes: Any) -> Tensor:
            return apply_model(x, sigma, transformer_options=options | changes, **inputs)

        return self._evaluate(run, self._pasts[rows], model, x, sigma.view(-1, *[1] * (x.ndim - 1)))

    def _evaluate(self, run: Callable[..., Tensor], past: Past, model: Any, x: Tensor, sigma: Tensor) -> Tensor:
        raise NotImplementedError


class _OutputCache(_Cache):
    """Forecasts (x − denoised) / σ: a flow model's velocity, or a noise predictor's noise."""

    def _evaluate(self, run: Callable[..., Tensor], past: Past, model: Any, x: Tensor, sigma: Tensor) -> Tensor:
        if self._compute:
            denoised = run()
            past[self._step] = (x - denoised) / sigma
            return denoised
        return x - sigma * self._forecast(past, self._step)


class _VelocityCache(_OutputCache):
    """Gives a noise predictor the flow velocity that the method was made for."""

    def _evaluate(self, run: Callable[..., Tensor], past: Past, model: Any, x: Tensor, sigma: Tensor) -> Tensor:
        scale = 1 if is_flow(model.model_sampling) else 1 + sigma
        return super()._evaluate(run, past, model, x / scale, sigma / scale)


class _FeatureCache(_Cache):
    """Skips the block stack, and forecasts its output."""

    keeps_input = False

    def _evaluate(self, run: Callable[..., Tensor], past: Past, model: Any, x: Tensor, sigma: Tensor) -> Tensor:
        keys = block_keys(model.diffusion_model)
        hooks = {key: partial(self._visit, past, key == keys[0], key == keys[-1]) for key in keys}
        return run(patches_replace={"dit": hooks})

    def _visit(self, past: Past, first: bool, last: bool, args: Args, extra: Args) -> Args:
        if first:
            self._entered = args["img"] * self.keeps_input
        out = extra["original_block"](args) if self._compute else args
        if last:
            image = out["img"][:, -self._entered.shape[1] :]
            if not self._compute:
                image.copy_(self._entered + self._forecast(past, self._step))
                return out
            if self._forecast is reuse:
                past.clear()
            past[self._step] = image - self._entered
        return out


class _ResidualCache(_FeatureCache):
    keeps_input = True


class _AttentionCache(_Cache):
    """Pyramid Attention Broadcast (Zhao et al.). Joint attention is its only kind here, so there is one range."""

    def _evaluate(self, run: Callable[..., Tensor], past: Past, model: Any, x: Tensor, sigma: Tensor) -> Tensor:
        layer = 0

        def attention(stock: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
            nonlocal layer
            layer += 1
            if self._compute:
                past[layer] = stock(*args, **kwargs)
            return past[layer].clone()

        return run(optimized_attention_override=attention)


TARGETS = {
    "output": _OutputCache,
    "velocity": _VelocityCache,
    "features": _FeatureCache,
    "residual": _ResidualCache,
    "attention": _AttentionCache,
}


def is_flow(sampling: Any) -> bool:
    return isinstance(sampling, comfy.model_sampling.CONST)


def _wrapped(model: Any, wrapper: Any) -> Any:
    model = model.clone()
    model.set_model_unet_function_wrapper(wrapper)
    return model


def scheduled(
    model: Any, steps: int, computed: Collection[int], target: str = "residual", forecast: Forecast = reuse
) -> Any:
    return _wrapped(model, TARGETS[target](steps, lambda step, _: step in computed, forecast))


def postcache(model: Any, steps: int, count: int) -> Any:
    """PoSTCache (arXiv 2610.25664), for Euler alone. It holds the last velocity across a gap, and at the next computed
    step redoes the gap with velocities interpolated by step number. Half of its steps come first, in a row."""
    computed = even_steps(steps, count, count // 2)
    sigmas: list[Tensor] = []
    velocities: Past = {}

    def predict(executor: Any, x: Tensor, sigma: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        step, last = len(sigmas), max(velocities, default=0)
        sigmas.append(sigma[0])
        if step in computed:
            velocities[step] = (x - executor(x, sigma, *args, **kwargs)) / sigmas[step]
            redone = sum((sigmas[k + 1] - sigmas[k]) * (k - last) / (step - last) for k in range(last + 1, step))
            x += redone * (velocities[step] - velocities[last])  # the sampler's own latent
        return x - sigmas[step] * reuse(velocities, step)

    model = model.clone()
    model.add_wrapper(WrappersMP.PREDICT_NOISE, predict)
    return model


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

    return _wrapped(model, _ResidualCache(steps, schedule))


def easycache(model: Any, threshold: float, start: float, end: float) -> Any:
    """The host's own node, given a copy of the latent (it writes into its input) and a hook where a model lacks it."""

    def wrapper(apply_model: Any, call: Args) -> Tensor:
        network = apply_model.__self__.diffusion_model
        forward = stock = network.forward
        if not hasattr(network, "_forward") or hasattr(network, "joint_blocks"):
            wrappers = get_all_wrappers(WrappersMP.DIFFUSION_MODEL, call["c"]["transformer_options"])
            forward = WrapperExecutor.new_class_executor(stock, network, wrappers).execute
        with mock.patch.object(network, "forward", lambda x, *args, **kwargs: forward(x.clone(), *args, **kwargs)):
            return apply_model(call["input"], call["timestep"], **call["c"])

    return _wrapped(EasyCacheNode.execute(model, threshold, start, end, False)[0], wrapper)
