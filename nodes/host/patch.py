"""Puts OriCache on a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..caching.paper.oricache import OriCache
from ..caching.settings import OriCacheSettings
from ..caching.tuned.profile import parse_profile
from ..reporting.names import model_name
from ..reporting.record import Record
from ..reporting.store import reporting
from .adapter import outer_sample
from .calls import KEY, Executor, network_of
from .neighbours.names import STOCK_CACHES
from .profiles import Calibration
from .request import Recording, Request
from .schedule import ModelPatcher
from .setup import STATEFUL_NETWORKS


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
    paper = partial(OriCache, settings, threshold=settings.tau)
    profile, calibration = (None, Calibration()) if settings.calibrate else (parse_profile(settings.profile), None)

    @contextmanager
    def recording(name: str, steps: int) -> Iterator[Recording]:
        record = Record("OriCache", name, settings, expected=steps)
        if records is not None:
            records.append(record)
        with reporting(record, node_id) as on_step:
            yield record, on_step

    def sample(executor: Executor, *args: Any, **kwargs: Any) -> Tensor:
        name = model_name(executor.class_obj.model_patcher.model)
        request = Request(settings, paper, partial(recording, name), profile, calibration)
        return outer_sample(request, executor, *args, **kwargs)

    return with_wrapper(model, sample)


def with_wrapper(model: ModelPatcher, sample: Callable[..., Tensor]) -> ModelPatcher:
    patched = model.clone()
    patched.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    patched.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, sample)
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
