"""Reads z, the first block's normed and modulated input, by starting the model and leaving it there."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import comfy.model_management
import comfy.samplers
import torch
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..calls import Call, network_of
from .families import family_of

Copy = Callable[[Tensor], Tensor]

_EXTENSION_POINTS = ("wrappers", "callbacks", "patches", "patches_replace")


class ProbeUnavailable(Exception):
    pass


class _Reached(BaseException):
    """Not an Exception, so that no handler on the way out takes it for a fault."""


def eager() -> Any:
    """Within this, compiled models run as plain Python: short passes neither compile nor meet a stale graph."""
    return getattr(torch.compiler, "set_stance", contextlib.nullcontext)("force_eager")  # from torch 2.6


def _no_prefetch(executor: Any, *args: Any, **kwargs: Any) -> Any:
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, dict) and "prefetch_dynamic_vbars" in argument:
            argument["prefetch_dynamic_vbars"] = False
    return executor(*args, **kwargs)


def without_prefetch(options: dict[str, Any]) -> dict[str, Any]:
    """Transformer options under which the host loads no block's weights ahead of its use."""
    wrappers = options.get("wrappers", {})
    around_network = {**wrappers.get(WrappersMP.DIFFUSION_MODEL, {}), "oricache": [_no_prefetch]}
    return {**options, "wrappers": {**wrappers, WrappersMP.DIFFUSION_MODEL: around_network}}


@contextlib.contextmanager
def outside_allocation_graph() -> Iterator[None]:
    """Hosts after 0.30 expect what a block allocates to be freed within it, unless allocated in here."""
    pause = getattr(sys.modules.get("comfy.model_prefetch"), "pause_malloc_graph", contextlib.nullcontext)
    with pause():
        yield


def _end_allocation_graph() -> None:
    """A model that began one did not get to end it."""
    prefetch: Any = sys.modules.get("comfy.model_prefetch")
    if hasattr(prefetch, "cleanup_malloc_graph") and any(
        graph._comfy_active for graph in prefetch.MALLOC_GRAPHS.values()
    ):
        prefetch.cleanup_malloc_graph()


def _unchunked(args: dict[str, Any], extra: dict[str, Any]) -> Any:
    """A block hook. With `chunk_tokens`, hosts after 0.30 would show the probe only the first of several chunks."""
    args.get("transformer_options", {}).pop("chunk_tokens", None)
    return extra["original_block"](args)


def read_probe(
    model: Any, x: Tensor, sigma: Tensor, inputs: dict[str, Any], options: dict[str, Any], copy: Copy = torch.clone
) -> Tensor:
    """What `copy` takes of z. No one else's ControlNet, wrapper or hook runs, so none of them sees an extra call."""
    network = network_of(model)
    if not (family := family_of(network)):
        raise ProbeUnavailable("the model is not in the table of families")
    found: list[Tensor] = []

    def leave(_: Any, arguments: tuple[Tensor, ...]) -> None:
        with outside_allocation_graph():
            found.append(copy(arguments[0]))
        raise _Reached

    bare = without_prefetch({key: value for key, value in options.items() if key not in _EXTENSION_POINTS})
    bare["patches_replace"] = {"dit": {family.blocks(network)[0]: _unchunked}}
    try:
        with network.get_submodule(family.probe).register_forward_pre_hook(leave), eager():
            model.apply_model(x, sigma, transformer_options=bare, **inputs)
    except _Reached:
        pass
    except (comfy.model_management.InterruptProcessingException, comfy.model_management.OOM_EXCEPTION):
        raise
    except Exception as error:  # such as a model that needs another pack's wrapper in order to run
        if getattr(comfy.model_management, "is_oom", lambda _: False)(error):  # the driver's own, too
            raise
        raise ProbeUnavailable(f"its first block could not be read ({type(error).__name__})") from error
    finally:
        _end_allocation_graph()
    if not found:
        raise ProbeUnavailable("its first block was never called")
    return found.pop()


def probes(call: Call, copy: Copy) -> Iterator[Tensor]:
    """z for the whole latent, under each list's first conditioning."""
    for index, conds in enumerate(call.conds):
        if conds:
            sources = conds[0]["model_conds"]
            ready = {name: source.process_cond(batch_size=len(call.x), area=None) for name, source in sources.items()}
            options = {**call.options, "sigmas": call.timestep, "cond_or_uncond": [index], "uuids": [conds[0]["uuid"]]}
            yield read_probe(call.model, call.x, call.timestep, comfy.samplers.cond_cat([ready]), options, copy)
