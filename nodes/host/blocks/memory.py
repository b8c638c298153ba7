"""Has ComfyUI leave room on the device for `method=paper`'s residuals and probes."""

import logging
import math
from typing import Any

import comfy.model_management

from ...caching.log import Log
from ...caching.trajectory import Trajectory
from ..calls import Executor, network_of
from ..request import Request
from ..schedule import Shapes
from .families import family_of


def _held_bytes(request: Request, model: Any, shapes: Shapes) -> float:
    """For each row of the batch."""
    network, settings, method = network_of(model), request.settings, request.paper(Trajectory([]), Log())
    family = family_of(network)
    patch = 1 if family and family.patched_latent else getattr(network, "patch_size", 1)
    cells = sum(math.prod(stream[2:]) for stream in shapes)
    tokens = method.tokens or cells / (patch**2 if isinstance(patch, int) else math.prod(patch))
    width: Any = network.get_submodule(family.probe).in_features if family else 0
    held = 2 + (0 if settings.storage_device else settings.cache_order + 1 + method.probes_held)
    return held * tokens * width * comfy.model_management.dtype_size(model.get_dtype_inference())


def reserve_memory(
    request: Request, shapes: Shapes, executor: Executor, patcher: Any, shape: Any, *args: Any, **kwargs: Any
) -> Any:
    """The PREPARE_SAMPLING wrapper. ComfyUI sizes its reserve by the batch, so the batch is inflated."""
    try:
        share = shape[0] * _held_bytes(request, patcher.model, shapes) / patcher.model.memory_required(shape)
        shape = (shape[0] * (1 + share), *shape[1:])
    except Exception:  # should the memory then run out in our code, the run goes on without the cache
        logging.warning("OriCache could not reserve memory for its cache.", exc_info=True)
    return executor(patcher, shape, *args, **kwargs)
