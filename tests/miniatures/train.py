"""Trains a miniature by flow matching. Run through `python tools/train_miniature.py`."""

import math
from functools import partial

import comfy.model_management
import comfy.ops
import torch
from comfy.ldm.flux.model import Flux
from comfy.ldm.modules.diffusionmodules.mmdit import OpenAISignatureMMDITWrapper
from diffusers import HunyuanVideoFramepackTransformer3DModel
from safetensors.torch import save_file

from . import codec, drawing, words


def _trainable(network):
    """The host leaves weights uninitialised, and its blocks write into tensors that autograd keeps."""
    for module in network.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            torch.nn.Linear.reset_parameters(module)
        elif isinstance(module, torch.nn.LayerNorm):
            module.register_forward_pre_hook(lambda _, args: args[0].clone())
    for name, weight in network.named_parameters():
        if name.endswith(("_norm.weight", "ln_q.weight", "ln_k.weight")):
            torch.nn.init.ones_(weight)
    return network


def flux():
    network = Flux(
        in_channels=16, out_channels=16, vec_in_dim=words.WIDTH, context_in_dim=words.WIDTH, hidden_size=128,
        mlp_ratio=4.0, num_heads=1, depth=2, depth_single_blocks=4, axes_dim=[16, 56, 56], theta=10000,
        patch_size=2, qkv_bias=True, guidance_embed=True, txt_ids_dims=[], operations=comfy.ops.disable_weight_init,
    )  # fmt: skip
    # The guidance embedding makes the host take it for FLUX.1-dev. It stays zero: true CFG does the guiding.
    _trainable(network).guidance_in.requires_grad_(False)
    for weight in network.guidance_in.parameters():
        weight.zero_()
    return network


def sd35():
    context = {"target": "torch.nn.Linear", "params": {"in_features": words.WIDTH, "out_features": 128}}
    network = OpenAISignatureMMDITWrapper(
        input_size=None, in_channels=16, depth=2, adm_in_channels=words.WIDTH, context_embedder_config=context,
        qk_norm="rms", x_block_self_attn_layers=[0], operations=comfy.ops.disable_weight_init,
    )  # fmt: skip
    return _trainable(network)


def framepack(heads=4, head_width=32, double=1, single=3):
    return HunyuanVideoFramepackTransformer3DModel(
        num_attention_heads=heads, attention_head_dim=head_width, num_layers=double, num_single_layers=single,
        num_refiner_layers=1, text_embed_dim=words.WIDTH, pooled_projection_dim=words.WIDTH,
        rope_axes_dim=(head_width // 8, head_width * 7 // 16, head_width * 7 // 16),
        has_image_proj=True, image_proj_dim=codec.IMAGE_WIDTH, has_clean_x_embedder=True,
    )  # fmt: skip


def _flow_loss(clean, chosen, predict):
    count = len(clean)
    text, pooled = words.embed(torch.where(torch.rand(count, 1) < 0.12, -1, chosen))
    sigma = torch.where(torch.rand(count) < 0.5, torch.rand(count), torch.randn(count).add(0.8).sigmoid())
    noise = torch.randn_like(clean)
    noisy = torch.lerp(clean, noise, sigma.view(-1, *[1] * (clean.ndim - 1)))
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        velocity = predict(noisy, sigma, text, pooled)
    return torch.nn.functional.mse_loss(velocity.float(), noise - clean)


def picture_loss(network, draw=drawing.pictures):
    chosen = drawing.random_words(24)
    clean = codec.to_latent(draw(chosen))
    chosen[:, 3] = -1
    scale = 1 if isinstance(network, Flux) else 1000
    return _flow_loss(clean, chosen, lambda x, sigma, text, y: network(x, sigma * scale, context=text, y=y))


def _layout(frames):
    """A random section of either mode, as (latents, indices) for the noisy, 1x, 2x and 4x groups."""
    start = frames[:, :, :1]
    known = (0, 9, 18, 19)[torch.randint(4, ())]
    if torch.rand(()) < 0.65:
        past = frames[:, :, known % 9 * 8 :][:, :, : known + 10]
        history = torch.cat([torch.zeros_like(frames[:, :, :19]), past[:, :, :-9]], 2)[:, :, -19:]
        far, near, latest = history.split([16, 2, 1], 2)
        spans = range(20, 29), [0, 19], range(17, 19), range(1, 17)
        return zip((past[:, :, -9:], torch.cat([start, latest], 2), near, far), spans, strict=True)
    gap = 9 * int(torch.randint(4, ()))
    history = frames[:, :, gap + 10 : gap + 29].clone()
    history[:, :, known or int(torch.randint(2, ())) :] = 0
    following, near, far = history.split([1, 2, 16], 2)
    spans = range(gap + 1, gap + 10), [0, gap + 10], range(gap + 11, gap + 13), range(gap + 13, gap + 29)
    return zip((frames[:, :, gap + 1 : gap + 10], torch.cat([start, following], 2), near, far), spans, strict=True)


def video_loss(network):
    chosen = drawing.random_words(8)
    pixels = drawing.clips(chosen, 56)
    frames = codec.to_latent(pixels.flatten(0, 1)).unflatten(0, pixels.shape[:2]).transpose(1, 2)
    (clean, indices), *history = _layout(frames)
    context = {}
    for name, (latents, span) in zip(("clean", "history_2x", "history_4x"), history, strict=True):
        context[f"latents_{name}"] = latents + 0.05 * torch.randn_like(latents) * (latents != 0)
        context[f"indices_latents_{name}"] = torch.tensor(span)

    def predict(x, sigma, text, pooled):
        return network(
            x, sigma * 1000, text, torch.ones(text.shape[:2]), pooled, codec.image_tokens(pixels[:, 0]),
            torch.tensor(indices), torch.full_like(sigma, 9984), **context,
        ).sample  # fmt: skip

    return _flow_loss(clean, chosen, predict)


RECIPES = {
    "flux": (flux, picture_loss, 3500),
    "demo": (flux, partial(picture_loss, draw=drawing.posters), 1500),
    "sd35": (sd35, picture_loss, 4000),
    "framepack": (framepack, video_loss, 5000),
}


def _optimisers(network):
    """Muon for the blocks' matrices, which learns several times faster here, and AdamW for the rest."""
    weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    matrices = [weights.pop(name) for name in list(weights) if "blocks." in name and weights[name].ndim == 2]
    return (
        torch.optim.Muon(matrices, lr=2e-3, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(weights.values(), lr=2e-3, betas=(0.9, 0.99), weight_decay=0.02, fused=True),
    )


def train(name, path, seed, steps=None):
    build, loss_of, usual_steps = RECIPES[name]
    steps = steps or usual_steps
    comfy.model_management.in_training = True
    torch.manual_seed(seed)
    network = build()
    optimisers = _optimisers(network)
    running = 0.0
    for step in range(steps):
        rate = 2e-3 * min(1, (step + 1) / 100) * (1 + math.cos(math.pi * step / steps)) / 2
        loss = loss_of(network)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
            optimiser.zero_grad()
        running += loss.item() / 100
        if step % 100 == 99:
            print(f"{name} step {step + 1} of {steps}: loss {running:.4f}", flush=True)
            running = 0.0
    save_file({key: weight.half().contiguous() for key, weight in network.state_dict().items()}, path)
