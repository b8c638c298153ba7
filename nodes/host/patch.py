"""Puts OriCache on a model, and starts each of its runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..caching.engine import Engine, Method
from ..caching.paper.oricache import OriCache
from ..caching.paper.residual import ResidualMethod
from ..caching.reasons import Reason
from ..caching.settings import ARCacheSettings, OriCacheSettings
from ..caching.trajectory import Trajectory
from ..caching.tuned.method import Tuned
from ..caching.tuned.plan import Planner
from ..caching.tuned.profile import Profile, parse_profile
from ..caching.tuned.solver import Solver
from ..caching.tuned.stream import Stream
from ..reporting.names import model_name
from ..reporting.record import Record
from ..reporting.store import reporting
from . import widgets_above
from .adapter import Guider, Run
from .calls import network_of
from .dry_run import Sampler, solver_of
from .passes import KEY, Executor, Passes, WholePasses
from .pieces import Pieces
from .profiles import Calibration, Ends, identity
from .rivals import STOCK_CACHES, Rivals
from .schedule import ModelPatcher, packed_shape, streams_of, trajectory_of
from .switches import switches_of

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
    profile = None if settings.calibrate else parse_profile(settings.profile)
    return with_wrapper(model, _Patch(settings, node_id, records, profile).sample)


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
    profile: Profile | None = None,
    section: int = 0,
    forced: Reason | None = None,
    open_share: float = 1.0,
    whole: bool = False,
) -> Run:
    """`paper` makes the node's published method. `whole` says that the sigmas are no part of a longer schedule."""
    patcher, settings = guider.model_patcher, record.settings
    assert isinstance(settings, OriCacheSettings | ARCacheSettings)
    sampling, cfg = patcher.get_model_object("model_sampling"), getattr(guider, "cfg", 1.0)
    trajectory = Trajectory(sigmas.tolist()) if whole else trajectory_of(sigmas.tolist(), sampling)
    off = _why_off(settings, patcher, trajectory)
    published = settings.method == "paper" and not off
    record.probe = "none" if off else "first block" if published else "predictions"

    streams: Sequence[Stream] = [replace(one, open_share=open_share) for one in streams_of(patcher, shapes)]
    if profile and published:
        record.note("The profile is not used, as it serves method=tuned alone.")
    elif profile and not off:
        streams, note = profile.applied(*identity(patcher), trajectory, streams)
        record.note(note)

    above = [] if off else [*widgets_above.in_graph(), *widgets_above.in_objects(guider.conds, guider.model_options)]
    switches = switches_of(above, sampling, trajectory)
    tried = None if off or published else solver_of(sampler, sigmas, sampling, cfg)
    if tried and tried.takes_pictures:  # whatever the model's sampling suggests
        streams = [replace(one, velocity=0.0) for one in streams]
    rivals = Rivals(patcher, guider.model_options, sampler, above, trajectory, tried)

    def passes_for(rest: Trajectory | None) -> Passes:
        path = rest or trajectory
        if published:
            from .blocks.skipping import BlockPasses

            return BlockPasses(paper(path), shapes)
        solver = (None if rest else tried) or Solver.euler(path.levels, np.zeros(path.steps), streams[0], cfg)
        return WholePasses(Tuned(Planner(settings, path, streams, switches), solver, record))

    def new_run(rest: Trajectory | None) -> tuple[Engine, Passes]:
        passes = Passes(Method(settings, rest or trajectory, record)) if off else passes_for(rest)
        return Engine(passes.method, off, forced, section), passes

    return Run(Pieces(new_run, packed_shape(shapes), len(shapes) > 1), rivals, record, on_step)


def _why_off(settings: OriCacheSettings | ARCacheSettings, patcher: ModelPatcher, path: Trajectory) -> Reason | None:
    if getattr(settings, "calibrate", False):
        return Reason.CALIBRATING
    if not settings.tau:
        return Reason.OFF
    if type(network_of(patcher.model)).__name__ in STATEFUL_NETWORKS:
        return Reason.STATEFUL
    if path.steps < 1:
        return Reason.FEW_STEPS
    return Reason.RISING if (path.levels[1:] > path.levels[:-1]).any() else None


@dataclass(frozen=True)
class _Patch:
    settings: OriCacheSettings
    node_id: str | None
    records: list[Record] | None
    profile: Profile | None
    calibration: Calibration = field(default_factory=Calibration)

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
        guider, settings = executor.class_obj, self.settings
        patcher, shapes = guider.model_patcher, kwargs.get("latent_shapes") or [noise.shape]
        record = Record("OriCache", model_name(patcher.model), settings, expected=len(sigmas) - 1)
        if self.records is not None:
            self.records.append(record)

        def paper(path: Trajectory) -> OriCache:
            return OriCache(settings, path, record, settings.tau)

        with reporting(record, self.node_id) as on_step:
            run = start_run(guider, record, on_step, sampler, sigmas, shapes, paper, self.profile)
            if not settings.calibrate:
                return run.sample(executor, noise, latent, sampler, sigmas, *args, **kwargs)
            mask, callback, *rest = args
            ends = Ends(callback)
            result = run.sample(executor, noise, latent, sampler, sigmas, mask, ends, *rest, **kwargs)
            record.profile = self.calibration.add(patcher, shapes, sigmas, ends)
            return result
