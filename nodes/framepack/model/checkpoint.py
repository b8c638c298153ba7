"""Builds a MODEL from a FramePack checkpoint, leaving the weights in the file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import comfy.model_management as management
import comfy.model_patcher
import comfy.ops
import comfy.utils
import torch
from comfy.model_detection import count_blocks

from .files import FLOATS
from .keys import Place, checkpoint_places
from .lora import teach_lora_loaders
from .model import FramePack, FramePackConfig
from .network import FramePackNetwork
from .reading import Checkpoint

Shapes = Mapping[str, tuple[int, ...]]

WEIGHT_DTYPES = {
    "default": None,
    "fp8_e4m3fn": torch.float8_e4m3fn,
    "fp8_e4m3fn_fast": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}
_TYPICAL = "transformer_blocks.0.attn.to_q.weight"  # its dtype is taken as the file's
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


def match(shapes: Shapes, config: dict[str, int]) -> dict[str, Place]:
    """Each stored tensor's place, once the tensors are shown to fill the network exactly."""
    wanted = FramePackNetwork(**config, operations=torch.nn, device="meta").state_dict()
    places = {name: place for name, place in checkpoint_places(config).items() if place.key in wanted}
    for name, shape in shapes.items():
        if name not in places:
            raise _not_framepack(f"it has a tensor {name} that FramePack lacks")
        if shape != (expected := tuple(wanted[places[name].key].shape)):
            raise _not_framepack(f"{name} has shape {shape} instead of {expected}")
    if unfilled := wanted.keys() - {places[name].key for name in shapes}:
        raise _not_framepack(f"it has no {next(name for name, place in places.items() if place.key in unfilled)}")
    return places


class _FilePatcher(comfy.model_patcher.ModelPatcher):
    """For a ComfyUI without dynamic VRAM, which would try to pin offloaded weights. A read-only file cannot be."""

    def pin_weight_to_device(self, key: str) -> None:
        if comfy.utils.get_attr(self.model, key).untyped_storage().resizable():  # it has memory of its own
            super().pin_weight_to_device(key)


def _choose_precision(config: FramePackConfig, checkpoint: Checkpoint, weight_dtype: str) -> None:
    """As the stock loader chooses, but every layer casts its weight at use, so that none needs converting first."""
    device, supported = management.get_torch_device(), config.supported_inference_dtypes
    dtype = WEIGHT_DTYPES[weight_dtype] or management.unet_dtype(
        model_params=sum(map(math.prod, checkpoint.shapes.values())),
        supported_dtypes=supported,
        weight_dtype=FLOATS[checkpoint.stored[_TYPICAL].dtype],
    )
    compute = management.unet_manual_cast(dtype, device, supported) or dtype
    config.set_inference_dtype(dtype, compute)
    config.optimizations["fp8"] = weight_dtype.endswith("fast")
    config.custom_operations = comfy.ops.pick_operations(None, compute, fp8_optimizations=config.optimizations["fp8"])


def _held_as(key: str, weight: torch.Tensor, typical: torch.dtype, config: FramePackConfig) -> torch.dtype:
    """The dtype in which a weight reaches the device: the file's own, unless a narrower one was chosen."""
    chosen, compute = config.unet_config["dtype"], config.manual_cast_dtype
    block_matrix = key.startswith(("double_blocks", "single_blocks")) and weight.ndim == 2
    kept_wide = chosen == typical != weight.dtype  # by an fp8 file itself
    if chosen.itemsize == 1 and block_matrix and not kept_wide:
        return chosen
    # Fast fp8 would also round a layer's input, which only the blocks can bear.
    too_coarse = weight.itemsize == 1 and config.custom_operations is comfy.ops.fp8_ops
    unusable = not management.supports_cast(management.get_torch_device(), weight.dtype)
    return compute if weight.itemsize > compute.itemsize or too_coarse or unusable else weight.dtype


def load(path: Path, weight_dtype: str = "default", disable_dynamic: bool = False) -> Any:
    checkpoint = Checkpoint(path)
    config = FramePackConfig(read_config(checkpoint.shapes))
    places = match(checkpoint.shapes, config.unet_config)
    tensors = checkpoint.open()
    _choose_precision(config, checkpoint, weight_dtype)

    model = FramePack(config, torch.device("meta"))
    model.device, model.file_name, model.checkpoint = torch.device("cpu"), path.name, checkpoint
    core = comfy.model_patcher.CoreModelPatcher
    patcher_class = _FilePatcher if disable_dynamic or core is comfy.model_patcher.ModelPatcher else core
    patcher = patcher_class(model, management.get_torch_device(), management.unet_offload_device())
    patcher.cached_patcher_init = (load, (path, weight_dtype))

    weights, dtypes = {}, {}
    for name, tensor in tensors.items():
        key, convert = places[name]
        weight = convert(tensor) if convert else tensor
        dtypes[key] = _held_as(key, weight, tensors[_TYPICAL].dtype, config)
        weights[key] = weight if patcher.is_dynamic() else weight.to(dtypes[key])
    model.load_model_weights(weights, assign=True)
    for key, dtype in dtypes.items():  # dynamic VRAM converts to these on the way to the device
        layer, end = key.rsplit(".", 1)
        setattr(model.diffusion_model.get_submodule(layer), f"{end}_comfy_model_dtype", dtype)
    model.precision = [config.custom_operations.__name__, sorted(dtypes.items())]
    teach_lora_loaders()
    return patcher
