"""Digests of all that decides a section's result. What cannot be described is refused, never guessed at."""

import dataclasses
import hashlib
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import comfy.ldm.modules.attention
import comfy.model_management
import comfyui_version
import numpy as np
import torch
from comfy.cli_args import args
from comfy.weight_adapter import WeightAdapterBase
from torch import Tensor

from ...host.calls import COMPILE_KEY

_HOST = Path(comfyui_version.__file__).resolve().parent
_HOST_FOLDERS = ("comfy", "comfy_api", "comfy_extras")
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)
_DEEPEST = 24


class Opaque(Exception):
    """Names something whose effect cannot be known from its data."""


def raw_bytes(tensor: Tensor) -> Any:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()


def _is_stock(function: FunctionType) -> bool:
    file = Path(function.__code__.co_filename).resolve()
    return any(file.is_relative_to(_HOST / folder) for folder in _HOST_FOLDERS)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, WeightAdapterBase) and type(value).__module__.startswith("comfy."):
        return [value.weights]
    if isinstance(value, FunctionType) and _is_stock(value):
        return [value.__qualname__, value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    raise Opaque(getattr(value, "__qualname__", type(value).__name__))


def _chunks(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, _PLAIN):
        yield f"{value!r};".encode()
    elif type(value) in (Tensor, torch.nn.Parameter, np.ndarray):
        tensor = torch.as_tensor(value)
        yield f"{tensor.dtype}{tuple(tensor.shape)};".encode()
        yield raw_bytes(tensor)
    elif depth > _DEEPEST:
        raise Opaque(type(value).__name__)
    else:
        parts = _parts(value)
        yield f"{type(value).__name__}[{len(parts)}];".encode()
        for part in parts:
            yield from _chunks(part, depth + 1)


def digest(*values: Any) -> str:
    total = hashlib.sha256()
    for chunk in _chunks(values):
        total.update(chunk)
    return total.hexdigest()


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


def model_digest(patcher: Any, settings: Any) -> str:
    """The weights, every patch on them, and the code and arithmetic that will run them."""
    for name, module in patcher.model.named_modules():
        replaced = any(isinstance(getattr(type(module), own, None), FunctionType) for own in vars(module))
        if replaced or module._forward_hooks or module._forward_pre_hooks:
            raise Opaque(f"a hook on {name or 'the model'}")
    return digest(
        CODE,
        _arithmetic(patcher.load_device),
        dataclasses.asdict(settings),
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
    )
