"""The digest of a model: its weights, every patch on them, and the code and arithmetic that will run them."""

from functools import partial
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import comfy.ldm.modules.attention
import comfy.model_management
import comfyui_version
import torch
from comfy.cli_args import args
from comfy.model_patcher import ModelPatcher
from comfy.weight_adapter import WeightAdapterBase
from comfy.weight_adapter.bypass import BypassForwardHook, BypassInjectionManager
from torch import Tensor, nn

from ...host.calls import COMPILE_KEY
from ...host.neighbours.objects import is_stock
from ..model.fused_patches import OnRows
from ..model.model import FramePack
from .digest import Opaque, digest, name_of

# Read at import, as an update on disk does not change the code that is running.
CODE = digest([file.read_text(encoding="utf-8") for file in sorted(Path(__file__).parents[2].rglob("*.py"))])


def _arithmetic(device: torch.device) -> list[Any]:
    matmul = torch.backends.cuda.matmul
    return [
        str(torch.__version__),
        comfyui_version.__version__,
        comfy.model_management.get_torch_device_name(device),
        comfy.ldm.modules.attention.optimized_attention.__name__,
        sorted(map(str, args.fast)),
        args.force_upcast_attention,
        args.dont_upcast_attention,
        getattr(matmul, "allow_fp16_accumulation", False),
    ]


def _filled(keyed: dict[str, dict[str, list[Any]]]) -> dict[tuple[str, str], list[Any]]:
    return {
        (kind, key): one for kind, by_key in keyed.items() for key, one in by_key.items() if one and key != COMPILE_KEY
    }


def _patcher_parts(patcher: Any) -> list[Any]:
    if not isinstance(patcher.model, FramePack):
        raise Opaque(f"the node that adds a {type(patcher.model).__name__} model")
    return [
        patcher.model.checkpoint.fingerprint,
        patcher.model.precision,
        patcher.get_model_object("manual_cast_dtype"),
        sorted(patcher.patches.items(), key=lambda item: item[0]),
        patcher.object_patches,
        patcher.weight_wrapper_patches,
        patcher.model_options,
        _filled(patcher.wrappers),
        _filled(patcher.callbacks),
        patcher.injections,
        patcher.hook_patches,
        patcher.forced_hooks,
        patcher.additional_models,
    ]


def _bypass_parts(hook: Any) -> list[Any]:
    """The host casts a bypass LoRA to its layer's dtype at first use, so it is described as it will be by then."""
    dtype = hook.module.weight.dtype
    weights = [one.to(dtype) if isinstance(one, Tensor) and dtype.itemsize > 1 else one for one in hook.adapter.weights]
    return [hook.module, hook.multiplier, hook.adapter.name, weights]


def _describe(layers: dict[nn.Module, str], value: Any) -> list[Any] | None:
    if isinstance(value, nn.Module) and value in layers:
        return [layers[value]]
    if isinstance(value, ModelPatcher):
        return _patcher_parts(value)
    if isinstance(value, WeightAdapterBase) and (is_stock(value) or isinstance(value, OnRows)):
        return [value.name, value.weights]
    if type(value) is BypassInjectionManager:
        return list(map(_bypass_parts, value.hooks))
    return None


def _check_not_hooked(layer: nn.Module) -> None:
    """The bypass loader's `forward` is the patcher's to add and remove, and leaves the class's own behind."""
    for hook in (*layer._forward_hooks.values(), *layer._forward_pre_hooks.values()):
        raise Opaque(name_of(hook))
    for name, method in vars(layer).items():
        if isinstance(own := getattr(type(layer), name, None), FunctionType):
            while type(getattr(method, "__self__", None)) is BypassForwardHook:
                method = method.__self__.original_forward
            if method != MethodType(own, layer):
                raise Opaque(name_of(method))


def model_digest(patcher: Any) -> str:
    layers = {layer: name for name, layer in patcher.model.named_modules()}
    for layer in layers:
        _check_not_hooked(layer)
    return digest(CODE, _arithmetic(patcher.load_device), patcher, describe=partial(_describe, layers))
