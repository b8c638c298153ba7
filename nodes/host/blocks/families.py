"""The model families whose blocks `paper` can read and skip. Matched by name, so no host symbol is imported."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

BlockKey = tuple[str, int]
BlockKeys = Callable[[Any], list[BlockKey]]


def _stack(attribute: str) -> BlockKeys:
    return lambda network: [("double_block", i) for i in range(len(getattr(network, attribute)))]


def _doubles_then_singles(network: Any) -> list[BlockKey]:
    stacks = (
        ("double_block", network.double_blocks, "skip_mmdit"),
        ("single_block", network.single_blocks, "skip_dit"),
    )
    # Chroma calls no hook for the blocks in its skip lists.
    return [
        (kind, i) for kind, blocks, skip in stacks for i in range(len(blocks)) if i not in getattr(network, skip, ())
    ]


@dataclass(frozen=True)
class Family:
    probe: str  # the first block's query projection: its input is the normed, modulated image stream
    blocks: BlockKeys  # the host's block hooks in order


_FLUX_PROBE = "double_blocks.0.img_attn.qkv"
_LTX_PROBE = "transformer_blocks.0.attn1.to_q"

# By the name of the network's class, or of the nearest base class listed.
FAMILIES = {
    "Flux": Family(_FLUX_PROBE, _doubles_then_singles),
    "Chroma": Family(_FLUX_PROBE, _doubles_then_singles),
    "MMDiT": Family("joint_blocks.0.x_block.attn.qkv", _stack("joint_blocks")),
    "QwenImageTransformer2DModel": Family("transformer_blocks.0.attn.to_q", _stack("transformer_blocks")),
    "WanModel": Family("blocks.0.self_attn.q", _stack("blocks")),
    "HunyuanVideo": Family(_FLUX_PROBE, _doubles_then_singles),
    "FramePackNetwork": Family(_FLUX_PROBE, _doubles_then_singles),
    "LTXVModel": Family(_LTX_PROBE, _stack("transformer_blocks")),
    "LTXAVModel": Family(_LTX_PROBE, _stack("transformer_blocks")),
}


def block_keys(network: nn.Module) -> list[BlockKey]:
    """The host's block hooks for this network, in order. Empty where none are known."""
    family = family_of(network)
    return family.blocks(network) if family else []


def family_of(network: nn.Module) -> Family | None:
    """None for a network that is not listed, or whose modules have moved."""
    family = next((FAMILIES[base.__name__] for base in type(network).__mro__ if base.__name__ in FAMILIES), None)
    try:
        return family if family and network.get_submodule(family.probe) and family.blocks(network) else None
    except AttributeError:
        return None
