"""Where each tensor of a FramePack checkpoint belongs in the network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import comfy.utils
from torch import Tensor


class Place(NamedTuple):
    key: str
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
    **{f"attn.to_{part}": f"self_attn.qkv.{part}" for part in "qkv"},
    "attn.to_out.0": "self_attn.proj",
    "ff.net.0.proj": "mlp.0",
    "ff.net.2": "mlp.2",
    "norm_out.linear": "adaLN_modulation.1",
}


def _unfused(width: int, key: str, rows: tuple[int, int, int] | None = None, convert: Any = None) -> Place:
    """From an entry of the host's map, whose `rows` are the axis, start and length within a fused weight."""
    if rows:
        layer, end = key.rsplit(".", 1)
        key = f"{layer}.{('q', 'k', 'v', 'mlp')[rows[1] // width]}.{end}"
    return Place(key, convert)


def checkpoint_places(config: dict[str, Any]) -> dict[str, Place]:
    """By checkpoint name. The host's FLUX map, which covers the blocks, also has names that FramePack lacks."""
    blocks = comfy.utils.flux_to_diffusers(config)
    width = config["hidden_size"]
    places = {name: Place(to) if isinstance(to, str) else _unfused(width, *to) for name, to in blocks.items()}
    for end in ("weight", "bias"):
        places |= {f"{name}.{end}": Place(f"{to}.{end}") for name, to in _EMBEDDERS.items()}
        for index in range(config["depth_refiner"]):
            theirs = f"context_embedder.token_refiner.refiner_blocks.{index}"
            ours = f"txt_in.individual_token_refiner.blocks.{index}"
            places |= {f"{theirs}.{name}.{end}": Place(f"{ours}.{to}.{end}") for name, to in _REFINER.items()}
    return places
