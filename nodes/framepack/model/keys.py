"""Where each tensor of a FramePack checkpoint belongs in the network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import comfy.utils
from torch import Tensor


class Place(NamedTuple):
    """In the form that the host's LoRA key maps take."""

    key: str
    rows: tuple[int, int, int] | None = None  # axis, start and length within a fused weight
    convert: Callable[[Tensor], Tensor] | None = None


_OWN = (
    "clean_x_embedder.proj", "clean_x_embedder.proj_2x", "clean_x_embedder.proj_4x",
    "image_projection.up", "image_projection.down",
)  # fmt: skip
_EMBEDDERS = {
    "x_embedder.proj": "img_in.proj",
    "context_embedder.proj_in": "txt_in.input_embedder",
    "context_embedder.time_text_embed.timestep_embedder.linear_1": "txt_in.t_embedder.in_layer",
    "context_embedder.time_text_embed.timestep_embedder.linear_2": "txt_in.t_embedder.out_layer",
    "context_embedder.time_text_embed.text_embedder.linear_1": "txt_in.c_embedder.in_layer",
    "context_embedder.time_text_embed.text_embedder.linear_2": "txt_in.c_embedder.out_layer",
    **{name: name for name in _OWN},
}
_REFINER = {
    "norm1": "norm1",
    "norm2": "norm2",
    "attn.to_out.0": "self_attn.proj",
    "ff.net.0.proj": "mlp.0",
    "ff.net.2": "mlp.2",
    "norm_out.linear": "adaLN_modulation.1",
}


def checkpoint_places(config: dict[str, Any]) -> dict[str, Place]:
    """By checkpoint name. The host's FLUX map, which covers the blocks, also has names that FramePack lacks."""
    blocks = comfy.utils.flux_to_diffusers(config)
    places = {name: Place(to) if isinstance(to, str) else Place(*to) for name, to in blocks.items()}
    width = config["hidden_size"]
    for end in ("weight", "bias"):
        places |= {f"{name}.{end}": Place(f"{to}.{end}") for name, to in _EMBEDDERS.items()}
        for index in range(config["depth_refiner"]):
            theirs = f"context_embedder.token_refiner.refiner_blocks.{index}"
            ours = f"txt_in.individual_token_refiner.blocks.{index}"
            places |= {f"{theirs}.{name}.{end}": Place(f"{ours}.{to}.{end}") for name, to in _REFINER.items()}
            for part, letter in enumerate("qkv"):
                rows = (0, part * width, width)
                places[f"{theirs}.attn.to_{letter}.{end}"] = Place(f"{ours}.self_attn.qkv.{end}", rows)
    return places
