"""Puts OriCache on a model, and sets up and takes down each run."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import comfy.model_management
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ..caching.record import Reason, Record
from ..caching.settings import OriCacheSettings
from ..caching.trajectory import Trajectory
from .families import Family, family_of, network_of
from .journal import reporting
from .paper import Paper
from .run import Method, Run
from .tuned import Tuned

KEY = "oricache"
_RIVALS = {"easycache": "EasyCache", "lazycache": "LazyCache"}


def patch_model(
    model: Any, settings: OriCacheSettings, node_id: str | None = None, records: list[Record] | None = None
) -> Any:
    """A clone of `model` with these settings, in place of any earlier ones. Each run is appended to `records`."""
    family = family_of(network_of(model.model))
    if settings.method == "paper" and settings.tau and not (family.blocks or family.stateful):
        raise ValueError(
            f"method=paper needs block hooks, and knows of none in this model ({family.name}). Set method to tuned."
        )
    patched = model.clone()
    patched.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    patched.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, _Patch(settings, node_id, records).sample)
    return patched


def without_caches(model: Any) -> Any:
    """A clone with neither this cache nor the host's."""
    plain = model.clone()
    for kind in plain.wrappers:
        for key in (KEY, *_RIVALS):
            plain.remove_wrappers_with_key(kind, key)
    return plain


def is_patched(model: Any) -> bool:
    return bool(model.get_wrappers(WrappersMP.OUTER_SAMPLE, KEY))


@dataclass(frozen=True)
class _Patch:
    settings: OriCacheSettings
    node_id: str | None
    records: list[Record] | None

    def sample(
        self, executor: Any, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        """The OUTER_SAMPLE wrapper. All other wrappers exist for this run alone."""
        guider, settings = executor.class_obj, self.settings
        family = family_of(network_of(guider.model_patcher.model))
        trajectory = _trajectory(sigmas.tolist(), guider.model_patcher.get_model_object("model_sampling"))
        record = Record("OriCache", family.name, settings, expected=trajectory.steps)
        if self.records is not None:
            self.records.append(record)
        mask = args[0] if args else kwargs.get("denoise_mask")
        method: Method = (
            Paper(settings, record) if settings.method == "paper" else Tuned(settings, trajectory, record, mask)
        )
        off = _why_off(settings, family, trajectory)
        if off:
            record.probe = "none"
        stock = guider.model_options
        with reporting(record, self.node_id) as on_step:
            run = Run(settings, trajectory, method, record, on_step, noise.shape, off)
            guider.model_options = _wired(stock, run)
            try:
                return executor(noise, latent, sampler, sigmas, *args, **kwargs)
            finally:
                guider.model_options = stock
                run.release()


def _why_off(settings: OriCacheSettings, family: Family, trajectory: Trajectory) -> Reason | None:
    if not settings.tau:
        return Reason.OFF
    if family.stateful:
        return Reason.STATEFUL
    if trajectory.steps < 1:
        return Reason.FEW_STEPS
    return None if trajectory.falls else Reason.RISING


def _wired(model_options: dict[str, Any], run: Run) -> dict[str, Any]:
    wired = copy_nested_dicts(model_options)
    add = partial(add_wrapper_with_key, key=KEY, transformer_options=wired, is_model_options=True)
    add(WrappersMP.PREDICT_NOISE, wrapper=run.evaluate)
    add(WrappersMP.CALC_COND_BATCH, wrapper=run.guidance_pass)
    if run.off:
        return wired
    if run.settings.method == "paper":
        add(WrappersMP.PREPARE_SAMPLING, wrapper=partial(_reserve_memory, run.settings))
    for key, name in _RIVALS.items():
        if [keyed.pop(key) for keyed in wired["transformer_options"]["wrappers"].values() if key in keyed]:
            run.record.note(f"{name} is also on this model, and was switched off for this run.")
    return wired


def _trajectory(sigmas: list[float], sampling: Any) -> Trajectory:
    def percent(sigma: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(20):
            middle = (low + high) / 2
            low, high = (middle, high) if sampling.percent_to_sigma(middle) > sigma else (low, middle)
        return round(low, 4)

    start = 0.0 if sigmas[0] >= 0.999 * float(sampling.sigma_max) else percent(sigmas[0])
    end = 1.0 if sigmas[-1] <= float(sampling.sigma_min) else percent(sigmas[-1])
    return Trajectory(sigmas, start, end) if start < end else Trajectory(sigmas)


def _reserve_memory(
    settings: OriCacheSettings, executor: Any, patcher: Any, shape: Any, *args: Any, **kwargs: Any
) -> Any:
    """The PREPARE_SAMPLING wrapper. The host sizes its reserve by the batch, so the batch is inflated."""
    model, network = patcher.model, network_of(patcher.model)
    patch = getattr(network, "patch_size", 1)
    tokens = shape[0] * math.prod(shape[2:]) / (patch**2 if isinstance(patch, int) else math.prod(patch))
    width = network.get_submodule(family_of(network).probe or "").in_features
    stored = 0 if settings.storage_device else settings.cache_order + 3  # residuals and two probes
    cache = (stored + 2) * tokens * width * comfy.model_management.dtype_size(model.get_dtype_inference())
    return executor(patcher, (shape[0] * (1 + cache / model.memory_required(shape)), *shape[1:]), *args, **kwargs)
