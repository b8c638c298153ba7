"""Builds a MODEL from a FramePack checkpoint, holding the weights once."""

import math
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import comfy.model_management as management
import comfy.model_patcher
import torch
from comfy.model_detection import count_blocks

from ..resume.identity import digest, raw_bytes
from .files import Stored, contents
from .keys import Place, checkpoint_places
from .lora import teach_lora_loaders
from .model import FramePack, FramePackConfig
from .network import FramePackNetwork

Shapes = Mapping[str, tuple[int, ...]]

WEIGHT_DTYPES = {
    "default": None,
    "fp8_e4m3fn": torch.float8_e4m3fn,
    "fp8_e4m3fn_fast": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}
_STORED_DTYPES = {"F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2, "BF16": torch.bfloat16}
_FLOATS = {*_STORED_DTYPES, "F16", "F32", "F64"}
_SIZES = {
    "image_size": ("image_projection.up.weight", 1),
    "hidden_size": ("clean_x_embedder.proj.weight", 0),
    "head_size": ("transformer_blocks.0.attn.norm_q.weight", 0),
    "text_size": ("context_embedder.proj_in.weight", 1),
    "pooled_size": ("time_text_embed.text_embedder.linear_1.weight", 1),
}
_DEPTHS = {
    "depth": "transformer_blocks.{}.",
    "depth_single_blocks": "single_transformer_blocks.{}.",
    "depth_refiner": "context_embedder.token_refiner.refiner_blocks.{}.",
}


def _not_framepack(cause: str) -> ValueError:
    return ValueError(
        f"This is not a FramePack checkpoint: {cause}. Choose FramePackI2V_HY or FramePack_F1, in bf16 or "
        "unscaled fp8. Other models load with ComfyUI's own loaders."
    )


def read_config(shapes: Shapes) -> dict[str, int]:
    for name, axis in _SIZES.values():
        if name not in shapes:
            raise _not_framepack(f"it has no {name}")
        if len(shapes[name]) <= axis or not all(shapes[name]):
            raise _not_framepack(f"{name} has shape {shapes[name]}")
    sizes = {size: shapes[name][axis] for size, (name, axis) in _SIZES.items()}
    return sizes | {depth: count_blocks(shapes, prefix) for depth, prefix in _DEPTHS.items()}


def match(shapes: Shapes, config: dict[str, int]) -> tuple[dict[str, Place], Shapes]:
    """Each stored tensor's place and the network's shapes, once the one is shown to fill the other exactly."""
    outline = FramePackNetwork(**config, operations=torch.nn, device="meta")
    wanted = {key: tuple(weight.shape) for key, weight in outline.state_dict().items()}
    places = checkpoint_places(config)
    filled: Counter[str] = Counter()
    for name, shape in shapes.items():
        if name not in places or places[name].key not in wanted:
            raise _not_framepack(f"it has a tensor {name} that FramePack lacks")
        key, rows, _ = places[name]
        expected = (rows[2], *wanted[key][1:]) if rows else wanted[key]
        if shape != expected:
            raise _not_framepack(f"{name} has shape {shape} instead of {expected}")
        filled[key] += shape[0]
    for key, shape in wanted.items():
        if filled[key] != shape[0]:
            lacking = next((name for name, place in places.items() if place.key == key and name not in shapes), key)
            raise _not_framepack(f"it has no {lacking}")
    return places, wanted


def _sound(tensor: Stored) -> torch.Tensor:
    """Reads it, and refuses damage. Magnitudes are compared as bits, since fp8 has no arithmetic."""
    weight = tensor.read()
    largest = torch.tensor(torch.finfo(weight.dtype).max, dtype=weight.dtype)
    signed, unsigned = (raw_bytes(weight).view(f"{kind}{weight.itemsize}") for kind in "iu")
    peak = max(int(signed.max()), int(unsigned.max()) % 2 ** (8 * weight.itemsize - 1))  # of either sign
    if peak > raw_bytes(largest).view(signed.dtype)[0]:
        damage = "holds NaN or infinity"
    elif peak == 0 and weight.ndim > 1:
        damage = "is all zeros"
    else:
        return weight
    raise ValueError(f"{tensor.file.name} is damaged: {tensor.name} {damage}. Download it again.")


def load(path: Path, weight_dtype: str = "default", disable_dynamic: bool = False) -> Any:
    stored = contents(path)
    shapes = {name: tensor.shape for name, tensor in stored.items()}
    config = FramePackConfig(read_config(shapes))
    places, wanted = match(shapes, config.unet_config)
    if whole := next((tensor for tensor in stored.values() if tensor.dtype not in _FLOATS), None):
        raise ValueError(
            f"{whole.file.name} holds {whole.dtype} weights, with no scales to turn them back into real numbers. "
            "Choose a bf16 or fp8 file."
        )

    device, offload = management.get_torch_device(), management.unet_offload_device()
    as_stored = _STORED_DTYPES.get(stored["transformer_blocks.0.attn.to_q.weight"].dtype)
    dtype = WEIGHT_DTYPES[weight_dtype] or management.unet_dtype(
        model_params=sum(map(math.prod, shapes.values())),
        supported_dtypes=config.supported_inference_dtypes,
        weight_dtype=as_stored,
    )
    cast = management.unet_manual_cast(dtype, device, config.supported_inference_dtypes)
    config.set_inference_dtype(dtype, cast)
    config.optimizations["fp8"] = weight_dtype.endswith("fast")

    weights: dict[str, torch.Tensor] = {}
    checksums = {}
    for name, tensor in stored.items():
        key, rows, convert = places[name]
        if key not in weights:
            # fp8 is for the blocks' matrices, less any that an fp8 file itself keeps wider.
            matrix = key.startswith(("double_blocks", "single_blocks")) and len(tensor.shape) == 2
            kept_wide = as_stored == dtype != _STORED_DTYPES.get(tensor.dtype)
            wide = dtype.itemsize == 1 and (kept_wide or not matrix)
            weights[key] = torch.empty(wanted[key], dtype=cast if wide else dtype, device=offload)
        target = weights[key].narrow(*rows) if rows else weights[key]
        weight = _sound(tensor)
        checksums[name] = tensor.dtype, zlib.crc32(raw_bytes(weight))
        target.copy_(convert(weight) if convert else weight)

    model = FramePack(config, torch.device("meta"))
    model.load_model_weights(weights, assign=True)
    model.device, model.file_name = offload, path.name
    model.weights_digest = digest(sorted(checksums.items()), weight_dtype, dtype, cast)
    teach_lora_loaders()
    management.archive_model_dtypes(model.diffusion_model)
    patcher_class = comfy.model_patcher.ModelPatcher if disable_dynamic else comfy.model_patcher.CoreModelPatcher
    patcher = patcher_class(model, load_device=device, offload_device=offload)
    patcher.cached_patcher_init = (load, (path, weight_dtype))
    return patcher
