"""Puts OriCache on a model, and starts each of its runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..caching.oricache import OriCache
from ..caching.record import Reason, Record
from ..caching.residual import ResidualMethod
from ..caching.settings import ARCacheSettings, OriCacheSettings
from ..caching.trajectory import Trajectory
from ..caching.tuned import Tuned
from ..reporting.store import reporting
from .adapter import Guider, Run
from .calls import network_of
from .dry_run import Sampler, solver_of
from .passes import KEY, Executor, WholePasses
from .rivals import STOCK_CACHES
from .schedule import ModelPatcher, streams_of, trajectory_of

STATEFUL_NETWORKS = {"CausalWanModel"}


def patch_model(
    model: ModelPatcher, settings: OriCacheSettings, node_id: str | None = None, records: list[Record] | None = None
) -> ModelPatcher:
    """A clone of `model` with these settings, in place of any earlier ones. Each run is appended to `records`."""
    if settings.method == "paper" and settings.tau:
        from .blocks.families import block_keys

        if not block_keys(network := network_of(model.model)) and type(network).__name__ not in STATEFUL_NETWORKS:
            raise ValueError(
                f"method=paper cannot skip this model's blocks ({type(model.model).__name__}). Set method to tuned."
            )
    return with_wrapper(model, _Patch(settings, node_id, records).sample)


def with_wrapper(model: ModelPatcher, outer_sample: Callable[..., Tensor]) -> ModelPatcher:
    patched = model.clone()
    patched.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    patched.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, outer_sample)
    return patched


def without_caches(model: ModelPatcher) -> ModelPatcher:
    """A clone with neither this cache nor ComfyUI's."""
    plain = model.clone()
    for kind in plain.wrappers:
        for key in (KEY, *STOCK_CACHES):
            plain.remove_wrappers_with_key(kind, key)
    return plain


def is_patched(model: ModelPatcher) -> bool:
    return bool(model.get_wrappers(WrappersMP.OUTER_SAMPLE, KEY))


def start_run(
    guider: Guider,
    record: Record,
    on_step: Callable[[], None],
    sampler: Sampler,
    sigmas: Tensor,
    shapes: Sequence[Sequence[int]],
    paper: Callable[[Trajectory], ResidualMethod],
) -> Run:
    """`paper` makes the node's published method."""
    patcher = guider.model_patcher
    settings, sampling = record.settings, patcher.get_model_object("model_sampling")
    assert isinstance(settings, OriCacheSettings | ARCacheSettings)
    trajectory = trajectory_of(sigmas.tolist(), sampling)
    off = _why_off(settings.tau, patcher, trajectory)
    paper_runs = settings.method == "paper" and not off
    record.probe = "none" if off else "first block" if paper_runs else "predictions"
    if paper_runs:
        from .blocks.skipping import BlockPasses

        return Run(lambda: BlockPasses(paper(trajectory), shapes), off, on_step)
    solver = None if off else solver_of(sampler, sigmas, sampling, getattr(guider, "cfg", 1.0))
    streams = streams_of(patcher, shapes)
    return Run(lambda: WholePasses(Tuned(settings, trajectory, record, streams, solver)), off, on_step)


def _why_off(tau: float, patcher: ModelPatcher, trajectory: Trajectory) -> Reason | None:
    if not tau:
        return Reason.OFF
    if type(network_of(patcher.model)).__name__ in STATEFUL_NETWORKS:
        return Reason.STATEFUL
    if trajectory.steps < 1:
        return Reason.FEW_STEPS
    return Reason.RISING if (trajectory.levels[1:] > trajectory.levels[:-1]).any() else None


@dataclass(frozen=True)
class _Patch:
    settings: OriCacheSettings
    node_id: str | None
    records: list[Record] | None

    def sample(
        self,
        executor: Executor,
        noise: Tensor,
        latent: Tensor,
        sampler: Sampler,
        sigmas: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        """The OUTER_SAMPLE wrapper."""
        patcher, settings = executor.class_obj.model_patcher, self.settings
        record = Record("OriCache", type(patcher.model).__name__, settings, expected=len(sigmas) - 1)
        if self.records is not None:
            self.records.append(record)
        with reporting(record, self.node_id) as on_step:
            shapes = kwargs.get("latent_shapes") or [noise.shape]
            run = start_run(
                executor.class_obj,
                record,
                on_step,
                sampler,
                sigmas,
                shapes,
                lambda path: OriCache(settings, path, record, settings.tau),
            )
            return run.sample(executor, noise, latent, sampler, sigmas, *args, **kwargs)
