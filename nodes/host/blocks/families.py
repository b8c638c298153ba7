"""The model families whose blocks `paper` can read and skip. Matched by name, so no host symbol is imported."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from torch import nn

BlockKey = tuple[str, int]
BlockKeys = Callable[[Any], list[BlockKey]]


def _stack(doubles: str, singles: str | None = None) -> BlockKeys:
    paths = {"double_block": doubles, "single_block": singles}
    return lambda network: [
        (kind, i) for kind, path in paths.items() if path for i in range(len(attrgetter(path)(network)))
    ]


def _doubles_then_singles(network: Any) -> list[BlockKey]:
    stacks = (
        ("double_block", network.double_blocks, "skip_mmdit"),
        ("single_block", network.single_blocks, "skip_dit"),
    )
    # Chroma calls no hook for the blocks in its skip lists.
    return [
        (kind, i) for kind, blocks, skip in stacks for i in range(len(blocks)) if i not in getattr(network, skip, ())
    ]


def _stable_audio(network: Any) -> list[BlockKey]:
    # A hooked block is not given Stable Audio 3's local conditioning.
    has_local = getattr(network.transformer.layers[0], "to_local_embed", None) is not None
    return [] if has_local else _stack("transformer.layers")(network)


@dataclass(frozen=True)
class Family:
    probe: str  # the first block's query projection: its input is the normed, modulated image stream
    blocks: BlockKeys  # the host's block hooks in order
    stream: str = "img"  # the hooks' name for the image stream
    patched_latent: bool = False  # each cell of the latent is a token, whatever the network's `patch_size`
    # A model input that changes nothing. The host compiles without guards on the transformer options,
    # so a graph from an uncached run would otherwise be reused, and it knows nothing of our hooks.
    marker: dict[str, Any] = field(default_factory=lambda: {"oricache_hooks": True})


_FLUX_PROBE = "double_blocks.0.img_attn.qkv"
_LTX_PROBE = "transformer_blocks.0.attn1.to_q"
_O1_LAYERS = "language_model.layers"
_WAN_CLASSES = (
    "WanModel", "VaceWanModel", "CameraWanModel", "WanModel_S2V", "HumoWanModel", "AnimateWanModel", "WanDancerModel",
    "SCAILWanModel", "SCAIL2WanModel",
)  # fmt: skip
_QWEN = Family("transformer_blocks.0.attn.to_q", _stack("transformer_blocks"))

# By the name of the network's own class. A subclass needs a row too, as it may run another stream through the first
# block before the image, as Wan Animate 2 does. These have hooks, but are left out:
# - Kandinsky 5: the host's `original_block` raises a TypeError.
# - Hunyuan3D 2.1, SeedVR2: they swap the halves of a batch, so a row's residual is another conditioning's.
FAMILIES = {
    "Flux": Family(_FLUX_PROBE, _doubles_then_singles),
    "Chroma": Family(_FLUX_PROBE, _doubles_then_singles),
    "ChromaRadiance": Family(_FLUX_PROBE, _doubles_then_singles),
    "OpenAISignatureMMDITWrapper": Family("joint_blocks.0.x_block.attn.qkv", _stack("joint_blocks")),
    "QwenImageTransformer2DModel": _QWEN,
    "MageFlowTransformer2DModel": _QWEN,
    "LensTransformer2DModel": Family("transformer_blocks.0.attn.img_qkv", _QWEN.blocks, patched_latent=True),
    "JoyImageTransformer3DModel": Family("double_blocks.0.attn.img_attn_qkv", _stack("double_blocks")),
    "MMDiT": Family("double_layers.0.attn.w2q", _stack("double_layers", "single_layers")),  # AuraFlow
    "HunYuanDiT": Family("blocks.0.attn1.Wqkv", _stack("blocks"), marker={"return_dict": None}),  # no **kwargs
    "HiDreamO1Transformer": Family(f"{_O1_LAYERS}.0.self_attn.q_proj", _stack(_O1_LAYERS), stream="x"),
    **dict.fromkeys(_WAN_CLASSES, Family("blocks.0.self_attn.q", _stack("blocks"))),
    "HunyuanVideo": Family(_FLUX_PROBE, _doubles_then_singles),
    "FramePackNetwork": Family(_FLUX_PROBE, _doubles_then_singles),
    "LTXVModel": Family(_LTX_PROBE, _stack("transformer_blocks")),
    "LTXAVModel": Family(_LTX_PROBE, _stack("transformer_blocks")),
    "MiniMaxH3Model": Family("blocks.0.attn.qkv_proj", _stack("blocks")),
    "AsymmDiTJoint": Family("blocks.0.attn.qkv_x", _stack("blocks")),  # Mochi
    "AudioDiffusionTransformer": Family("transformer.layers.0.self_attn.to_qkv", _stable_audio),
    "Hunyuan3Dv2": Family(_FLUX_PROBE, _doubles_then_singles),
}


def block_keys(network: nn.Module) -> list[BlockKey]:
    """The host's block hooks for this network, in order. Empty where none are known."""
    family = family_of(network)
    return family.blocks(network) if family else []


def family_of(network: nn.Module) -> Family | None:
    """None for a network that is not listed, or whose modules have moved."""
    family = FAMILIES.get(type(network).__name__)
    try:
        return family if family and network.get_submodule(family.probe) and family.blocks(network) else None
    except AttributeError:
        return None
