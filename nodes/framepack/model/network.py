"""FramePack's transformer: the host's HunyuanVideo blocks over packed history and noisy tokens."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from comfy.ldm.flux.layers import DoubleStreamBlock, EmbedND, LastLayer, MLPEmbedder, SingleStreamBlock
from comfy.ldm.flux.layers import timestep_embedding as sinusoids
from comfy.ldm.hunyuan_video.model import TokenRefiner
from comfy.patcher_extension import WrapperExecutor, WrappersMP, get_all_wrappers
from einops import rearrange, reduce
from torch import Tensor, nn

from ..sections import CHANNELS, COMPRESSION

ROPE_THETA = 256
NORM_EPSILON = 1e-6


def _pad_to_cells(video: Tensor, cell: Sequence[int]) -> Tensor:
    frames, height, width = (-size % step for size, step in zip(video.shape[2:], cell, strict=True))
    return F.pad(video, (0, width, 0, height, 0, frames), mode="replicate") if frames or height or width else video


def _cell_means(video: Tensor, side: int) -> Tensor:
    """Apple GPUs have no avg_pool3d before torch 2.9."""
    padded = _pad_to_cells(video, [side] * 3)
    return reduce(padded, "b c (t i) (h j) (w k) -> b c t h w", "mean", i=side, j=side, k=side)


def _run_double(block: nn.Module, args: dict[str, Any]) -> dict[str, Tensor]:
    img, txt = block(
        args["img"],
        args["txt"],
        args["vec"],
        args["pe"],
        attn_mask=args["attention_mask"],
        transformer_options=args["transformer_options"],
    )
    return {"img": img, "txt": txt}


def _run_single(block: nn.Module, args: dict[str, Any]) -> dict[str, Tensor]:
    options = args["transformer_options"]
    return {"img": block(args["img"], args["vec"], args["pe"], args["attention_mask"], transformer_options=options)}


def _run_blocks(kind: str, blocks: nn.ModuleList, run: Callable[..., dict[str, Tensor]], args: dict[str, Any]) -> None:
    """Updates `args` through the blocks, honouring block hooks as the host's own models do."""
    options = args["transformer_options"]
    hooks = options.get("patches_replace", {}).get("dit", {})
    for index, block in enumerate(blocks):
        options.update(block_type=kind, block_index=index, total_blocks=len(blocks))
        hook, original = hooks.get((f"{kind}_block", index)), partial(run, block)
        out = original(args) if hook is None else hook(dict(args), {"original_block": original})
        args.update({stream: out[stream] for stream in ("img", "txt") if stream in args})


class Unfused(nn.ModuleDict):
    """Stands for one of the host's fused projections. The file holds its parts apart, and joining them would copy."""

    def __init__(self, in_features: int, parts: dict[str, int], linear: Callable[[int, int], nn.Module]) -> None:
        super().__init__({name: linear(in_features, rows) for name, rows in parts.items()})
        self.in_features, self.rows = in_features, parts

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self.values()], -1)


class FramePackNetwork(nn.Module):
    """Modules that HunyuanVideo also has keep the host's names, so that its LoRAs fit."""

    def __init__(
        self,
        hidden_size: int,
        head_size: int,
        depth: int,
        depth_single_blocks: int,
        depth_refiner: int,
        text_size: int,
        pooled_size: int,
        image_size: int,
        operations: Any,
        dtype: Any = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        self.dtype, self.hidden_size = dtype, hidden_size
        self.text_size, self.pooled_size, self.image_size = text_size, pooled_size, image_size
        where = {"dtype": dtype, "device": device}
        ops = {"operations": operations, **where}
        heads = hidden_size // head_size

        def patches(scale: int) -> nn.Module:
            cell = (scale, 2 * scale, 2 * scale)
            return operations.Conv3d(CHANNELS, hidden_size, cell, stride=cell, **where)

        self.pe_embedder = EmbedND(head_size, ROPE_THETA, [head_size // 8, *[head_size * 7 // 16] * 2])
        self.img_in = nn.ModuleDict({"proj": patches(1)})
        self.clean_x_embedder = nn.ModuleDict({"proj_4x": patches(4), "proj_2x": patches(2), "proj": patches(1)})
        up = operations.Linear(image_size, 3 * hidden_size, **where)
        down = operations.Linear(3 * hidden_size, hidden_size, **where)
        self.image_projection = nn.ModuleDict({"up": up, "down": down})
        self.time_in = MLPEmbedder(256, hidden_size, **ops)
        self.guidance_in = MLPEmbedder(256, hidden_size, **ops)
        self.vector_in = MLPEmbedder(pooled_size, hidden_size, **ops)
        self.txt_in = TokenRefiner(text_size, hidden_size, heads, depth_refiner, **ops)
        self.double_blocks = nn.ModuleList(
            DoubleStreamBlock(hidden_size, heads, mlp_ratio=4.0, qkv_bias=True, **ops) for _ in range(depth)
        )
        self.single_blocks = nn.ModuleList(
            SingleStreamBlock(hidden_size, heads, mlp_ratio=4.0, **ops) for _ in range(depth_single_blocks)
        )
        self.final_layer = LastLayer(hidden_size, 2, CHANNELS, **ops)
        self._unfuse(partial(operations.Linear, **where))
        for module in self.modules():
            if isinstance(module, nn.RMSNorm):
                module.eps = NORM_EPSILON

    def _unfuse(self, linear: Callable[[int, int], nn.Module]) -> None:
        width = self.hidden_size
        qkv = dict.fromkeys("qkv", width)
        block: Any
        for block in self.txt_in.individual_token_refiner.blocks:
            block.self_attn.qkv = Unfused(width, qkv, linear)
        for block in self.double_blocks:
            block.img_attn.qkv, block.txt_attn.qkv = Unfused(width, qkv, linear), Unfused(width, qkv, linear)
        for block in self.single_blocks:
            block.linear1 = Unfused(width, qkv | {"mlp": 4 * width}, linear)

    def _pack(self, groups: list[Tensor], frame_indices: Tensor) -> tuple[Tensor, Tensor]:
        """The groups' tokens and their RoPE. Compressed history averages cos and sin over each cell, not positions."""
        across = (torch.arange(size // 2, device=frame_indices.device) for size in groups[-1].shape[3:])
        grid = torch.stack(torch.meshgrid(frame_indices, *across, indexing="ij"), -1)
        volume = self.pe_embedder(grid.view(1, -1, 3).float()).reshape(1, *grid.shape[:3], -1).movedim(-1, 1)
        parts = volume.split([group.shape[2] for group in groups], 2)
        embedders = (*self.clean_x_embedder.values(), self.img_in["proj"])
        tokens, rotations = [], []
        for group, embed, part, scale in zip(groups, embedders, parts, COMPRESSION, strict=True):
            if not group.shape[2]:
                continue
            tokens.append(embed(_pad_to_cells(group, (scale, 2 * scale, 2 * scale))).flatten(2).mT)
            pooled = _cell_means(part, scale)
            rotations.append(rearrange(pooled, "b (d i j) t h w -> b 1 (t h w) d i j", i=2, j=2))
        return torch.cat(tokens, 1), torch.cat(rotations, 2)

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor, **inputs: Any) -> Tensor:
        wrappers = get_all_wrappers(WrappersMP.DIFFUSION_MODEL, inputs["transformer_options"])
        return WrapperExecutor.new_class_executor(self._forward, self, wrappers).execute(x, timestep, context, **inputs)

    def _forward(
        self,
        x: Tensor,
        timestep: Tensor,
        context: Tensor,
        y: Tensor,
        guidance: Tensor,
        image_embeds: Tensor,
        history: list[Tensor],
        frame_indices: Tensor,
        transformer_options: dict[str, Any],
        **_: Any,
    ) -> Tensor:
        """`history` is the 4x, 2x and 1x latents; `frame_indices` covers those and then `x`."""
        options = transformer_options.copy()
        img, rotations = self._pack([*history, x], frame_indices)
        vec = self.time_in(sinusoids(timestep, 256, time_factor=1.0).to(x.dtype)) + self.vector_in(y)
        vec = vec + self.guidance_in(sinusoids(guidance.float(), 256, time_factor=1.0).to(x.dtype))
        picture = self.image_projection["down"](F.silu(self.image_projection["up"](image_embeds)))
        txt = torch.cat([picture, self.txt_in(context, timestep, None, transformer_options=options)], 1)
        unrotated = torch.eye(2, device=x.device).expand(1, 1, txt.shape[1], *rotations.shape[3:])

        args = {"img": img, "txt": txt, "vec": vec, "pe": torch.cat([unrotated, rotations], 2)}
        args |= {"attention_mask": None, "transformer_options": options}
        del img, txt
        _run_blocks("double", self.double_blocks, _run_double, args)
        args["img"] = torch.cat([args.pop("txt"), args["img"]], 1)
        _run_blocks("single", self.single_blocks, _run_single, args)

        frames, rows, columns = x.shape[2], x.shape[3] // 2, x.shape[4] // 2
        final = self.final_layer
        shift, scale = final.adaLN_modulation(vec)[:, None].chunk(2, -1)
        noisy = final.norm_final(args["img"][:, -frames * rows * columns :]) * (1 + scale) + shift
        velocity = final.linear(noisy.float())  # in float32, as FramePack has it
        return rearrange(velocity, "b (t h w) (c p q) -> b c t (h p) (w q)", t=frames, h=rows, p=2, q=2)
