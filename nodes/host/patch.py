"""Puts OriCache on a model, and starts each of its runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..caching.calibration import Calibration
from ..caching.paper.oricache import OriCache
from ..caching.paper.residual import ResidualMethod
from ..caching.profile import Part, Profile, parse_profile
from ..caching.reasons import Reason
from ..caching.record import Record
from ..caching.settings import ARCacheSettings, OriCacheSettings
from ..caching.stream import Stream
from ..caching.trajectory import Trajectory
from ..caching.tuned import Tuned
from ..reporting.store import reporting
from .adapter import Guider, Run
from .calls import network_of
from .dry_run import Sampler, solver_of
from .passes import KEY, Executor, Passes, WholePasses
from .profiles import Calibrated, identity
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
    on_measured: Callable[[Part], None] | None = None,
    section: int = 0,
    forced: Reason | None = None,
) -> Run:
    """`paper` makes the node's published method. With `on_measured`, the run calibrates instead."""
    patcher = guider.model_patcher
    settings, sampling = record.settings, patcher.get_model_object("model_sampling")
    assert isinstance(settings, OriCacheSettings | ARCacheSettings)
    trajectory = trajectory_of(sigmas.tolist(), sampling)
    off = Reason.OFF if not (settings.tau or on_measured) else _why_off(patcher, trajectory)
    paper_runs = settings.method == "paper" and not (off or on_measured)
    record.probe = "none" if off else "first block" if paper_runs else "predictions"
    if paper_runs:
        from .blocks.skipping import BlockPasses

        if profile:
            record.note("The profile is not used, as it serves method=tuned alone.")
        return Run(lambda: BlockPasses(paper(trajectory), shapes), off, on_step, section, forced)
    solver = None if off else solver_of(sampler, sigmas, sampling, getattr(guider, "cfg", 1.0))
    streams: Sequence[Stream] = streams_of(patcher, shapes)
    if on_measured:
        method = partial(Calibration, settings, trajectory, record, streams, solver, shapes, on_measured)
        return Run(lambda: Passes(method()), off, on_step, section, forced)
    if profile and not off:
        streams, note = profile.applied(*identity(patcher), trajectory, streams)
        record.note(note)
    return Run(lambda: WholePasses(Tuned(settings, trajectory, record, streams, solver)), off, on_step, section, forced)


def _why_off(patcher: ModelPatcher, trajectory: Trajectory) -> Reason | None:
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
    profile: Profile | None
    calibrated: Calibrated = field(default_factory=Calibrated)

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

        def on_measured(part: Part) -> None:
            record.profile = self.calibrated.add(patcher, part)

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
                self.profile,
                on_measured if settings.calibrate else None,
            )
            return run.sample(executor, noise, latent, sampler, sigmas, *args, **kwargs)
