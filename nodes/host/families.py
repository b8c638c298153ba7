"""The model families whose first block the caches can read. Matched by name, so no host symbol is imported."""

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
    name: str
    probe: str | None  # the first block's query projection: its input is the normed, modulated image stream
    blocks: BlockKeys | None = None  # the host's block hooks in order, where it has any
    stateful: bool = False


_FLUX_PROBE = "double_blocks.0.img_attn.qkv"
_LTX_PROBE = "transformer_blocks.0.attn1.to_q"

# By the name of the network's class, or of the nearest base class listed.
FAMILIES = {
    "Flux": Family("FLUX", _FLUX_PROBE, _doubles_then_singles),
    "Chroma": Family("Chroma", _FLUX_PROBE, _doubles_then_singles),
    "MMDiT": Family("SD3", "joint_blocks.0.x_block.attn.qkv", _stack("joint_blocks")),
    "QwenImageTransformer2DModel": Family("Qwen-Image", "transformer_blocks.0.attn.to_q", _stack("transformer_blocks")),
    "WanModel": Family("Wan", "blocks.0.self_attn.q", _stack("blocks")),
    "CausalWanModel": Family("causal Wan", None, stateful=True),
    "HunyuanVideo": Family("HunyuanVideo", _FLUX_PROBE, _doubles_then_singles),
    "FramePackNetwork": Family("FramePack", _FLUX_PROBE, _doubles_then_singles),
    "LTXVModel": Family("LTX-Video", _LTX_PROBE, _stack("transformer_blocks")),
    "LTXAVModel": Family("LTX-2", _LTX_PROBE, _stack("transformer_blocks")),
    "NextDiT": Family("Lumina 2 or Z-Image", "noise_refiner.0.attention.qkv"),
    "HiDreamImageTransformer2DModel": Family("HiDream", "double_stream_blocks.0.block.attn1.to_q"),
    "MiniTrainDIT": Family("Cosmos Predict2 or Anima", "blocks.0.self_attn.q_proj"),
}


def network_of(model: Any) -> nn.Module:
    """The network in a host model, from under torch.compile's wrapper if there is one."""
    return getattr(model.diffusion_model, "_orig_mod", model.diffusion_model)


def block_keys(network: nn.Module) -> list[BlockKey]:
    """The host's block hooks for this network, in order. Empty where none are known."""
    blocks = family_of(network).blocks
    return blocks(network) if blocks else []


def family_of(network: nn.Module) -> Family:
    """A network that is not listed, or whose modules have moved, gets a family with no probe and no hooks."""
    unknown = Family(type(network).__name__, None)
    family = next((FAMILIES[base.__name__] for base in type(network).__mro__ if base.__name__ in FAMILIES), unknown)
    try:
        network.get_submodule(family.probe or "")
        if family.blocks:
            family.blocks(network)
    except AttributeError:
        return unknown
    return family
