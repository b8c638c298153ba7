"""The host's own model classes at miniature size, with random weights. Good for plumbing, not for fidelity."""

from dataclasses import dataclass, field

import comfy.model_management
import comfy.model_patcher
import comfy.nested_tensor
import comfy.supported_models
import torch

from .words import WIDTH

PICTURE, CLIP = (16, 8, 8), (16, 3, 8, 8)


@dataclass(frozen=True)
class Spec:
    host_class: str
    config: dict
    blocks: str  # a module list of the network's main blocks
    latent: tuple = PICTURE
    extras: dict = field(default_factory=dict)  # conditioning values; a tuple is the shape of a random tensor
    text_width: int = WIDTH


_FLUX = {
    "image_model": "flux", "in_channels": 16, "out_channels": 16, "vec_in_dim": WIDTH, "context_in_dim": WIDTH,
    "hidden_size": 32, "mlp_ratio": 4.0, "num_heads": 2, "depth": 2, "depth_single_blocks": 2, "axes_dim": [4, 6, 6],
    "theta": 10000, "patch_size": 2, "qkv_bias": True, "guidance_embed": True, "txt_ids_dims": [],
}  # fmt: skip
_FLUX2 = _FLUX | {
    "image_model": "flux2", "in_channels": 128, "out_channels": 128, "vec_in_dim": None, "axes_dim": [4] * 4,
    "patch_size": 1, "global_modulation": True, "mlp_silu_act": True, "qkv_bias": False, "ops_bias": False,
    "default_ref_method": "index", "txt_ids_dims": [3],
}  # fmt: skip
_CHROMA = {key: value for key, value in _FLUX.items() if key != "guidance_embed"} | {
    "image_model": "chroma", "in_channels": 64, "out_channels": 64, "in_dim": 64, "out_dim": 32, "hidden_dim": 32,
    "n_layers": 1,
}  # fmt: skip
_SD3 = {
    "input_size": None, "in_channels": 16, "depth": 2, "adm_in_channels": WIDTH, "qk_norm": "rms",
    "context_embedder_config": {"target": "torch.nn.Linear", "params": {"in_features": WIDTH, "out_features": 128}},
}  # fmt: skip
_QWEN = {
    "num_layers": 3, "attention_head_dim": 16, "num_attention_heads": 2, "joint_attention_dim": WIDTH,
    "axes_dims_rope": (4, 6, 6),
}  # fmt: skip
_LUMINA = {
    "in_channels": 16, "dim": 32, "n_layers": 2, "n_heads": 2, "multiple_of": 16, "qk_norm": True,
    "cap_feat_dim": WIDTH, "axes_dims": (4, 6, 6),
}  # fmt: skip
_Z_IMAGE = _LUMINA | {"dim": 256, "n_heads": 16, "z_image_modulation": True, "pad_tokens_multiple": 32}
_WAN = {"model_type": "t2v", "dim": 48, "ffn_dim": 64, "text_dim": WIDTH, "num_heads": 2, "num_layers": 4}
_HUNYUAN = {key: value for key, value in _FLUX.items() if key != "txt_ids_dims"} | {
    "image_model": "hunyuan_video", "patch_size": [1, 2, 2], "byt5": False, "meanflow": False, "meanflow_sum": False,
    "use_cond_type_embedding": False, "vision_in_dim": None,
}  # fmt: skip
_HUNYUAN_15 = _HUNYUAN | {
    "in_channels": 65, "out_channels": 32, "patch_size": [1, 1, 1], "vec_in_dim": None, "depth_single_blocks": 0,
    "guidance_embed": False, "use_cond_type_embedding": True, "vision_in_dim": 12, "meanflow_sum": True,
}  # fmt: skip
_LTX = {
    "cross_attention_dim": 48, "attention_head_dim": 24, "num_attention_heads": 2, "caption_channels": WIDTH,
    "num_layers": 3,
}  # fmt: skip
_LTX_2 = _LTX | {
    "audio_cross_attention_dim": 32, "audio_attention_head_dim": 16, "audio_num_attention_heads": 2,
    "connector_attention_head_dim": 16, "connector_num_attention_heads": 2, "connector_num_layers": 1,
}  # fmt: skip
_HIDREAM = {
    "patch_size": 2, "in_channels": 16, "num_layers": 2, "num_single_layers": 2, "attention_head_dim": 16,
    "num_attention_heads": 2, "caption_channels": [WIDTH] * 2, "text_emb_dim": WIDTH, "axes_dims_rope": [8, 4, 4],
    "llama_layers": [0, 1, 2, 3], "max_resolution": [8, 8],
}  # fmt: skip
_COSMOS = {
    "max_img_h": 32, "max_img_w": 32, "max_frames": 8, "in_channels": 16, "out_channels": 16, "patch_spatial": 2,
    "patch_temporal": 1, "model_channels": 48, "num_blocks": 3, "num_heads": 2, "crossattn_emb_channels": WIDTH,
    "pos_emb_cls": "rope3d", "use_adaln_lora": True, "adaln_lora_dim": 16,
}  # fmt: skip
_UNET = {
    "use_checkpoint": False, "image_size": 32, "in_channels": 4, "out_channels": 4, "model_channels": 32,
    "num_res_blocks": [1, 1], "channel_mult": [1, 2], "transformer_depth": [1, 1], "transformer_depth_middle": 1,
    "transformer_depth_output": [1] * 4, "use_spatial_transformer": True, "context_dim": WIDTH, "legacy": False,
}  # fmt: skip
_H3 = {
    "image_model": "minimax_h3", "hidden_size": 64, "num_layers": 3, "token_refiner_num_layers": 1,
    "num_attention_heads": 2, "attention_head_dim": 32, "ffn_hidden_size": 64, "text_dim": WIDTH,
    "time_embed_hidden_size": 32, "time_embed_dim": 32, "rope_inv_freq_len": 4,
}  # fmt: skip
_AURA = {"dim": 32, "n_layers": 3, "n_double_layers": 1, "n_heads": 2, "global_conddim": 32, "cond_seq_dim": WIDTH}

_REFERENCE = {"reference_latents": [(1, 16, 8, 8)]}
_START_FRAME = {"concat_latent_image": (1, *CLIP), "concat_mask": (1, 1, *CLIP[1:])}
_STILL = (16, 1, 8, 8)

SPECS = {
    "FLUX.1-dev": Spec("Flux", _FLUX, "double_blocks"),
    "FLUX.1-schnell": Spec("FluxSchnell", _FLUX | {"guidance_embed": False}, "double_blocks"),
    "FLUX.1 Kontext": Spec("Flux", _FLUX, "double_blocks", extras=_REFERENCE),
    "FLUX.1 Fill": Spec(
        "FluxInpaint", _FLUX | {"in_channels": 96}, "double_blocks",
        extras={"concat_latent_image": (1, *PICTURE), "concat_mask": (1, 1, 64, 64)},
    ),
    "SD3.5 Large": Spec("SD3", _SD3, "joint_blocks"),
    "SD3.5 Medium": Spec("SD3", _SD3 | {"x_block_self_attn_layers": [0]}, "joint_blocks"),
    "Chroma": Spec("Chroma", _CHROMA, "double_blocks"),
    "FLUX.2": Spec("Flux2", _FLUX2, "double_blocks", (128, 4, 4)),
    "FLUX.2 Klein edit": Spec(
        "Flux2", _FLUX2 | {"guidance_embed": False}, "double_blocks", (128, 4, 4),
        {"reference_latents": [(1, 128, 4, 4)], "reference_latents_method": "index_timestep_zero"},
    ),
    "Qwen-Image": Spec("QwenImage", _QWEN, "transformer_blocks", _STILL),
    "Qwen-Image Edit": Spec(
        "QwenImage", _QWEN, "transformer_blocks", _STILL,
        {"reference_latents": [(1, *_STILL)], "reference_latents_method": "index_timestep_zero"},
    ),
    "Lumina 2": Spec("Lumina2", _LUMINA, "layers"),
    "Z-Image": Spec("ZImage", _Z_IMAGE, "layers"),
    "Wan 2.1 T2V": Spec("WAN21_T2V", _WAN, "blocks", CLIP),
    "Wan 2.1 I2V": Spec("WAN21_I2V", _WAN | {"model_type": "i2v", "in_dim": 36}, "blocks", CLIP, _START_FRAME),
    "Wan VACE": Spec(
        "WAN21_Vace", _WAN | {"model_type": "vace", "vace_layers": 2, "vace_in_dim": 96}, "blocks", CLIP,
        {"vace_frames": [(1, 32, *CLIP[1:])], "vace_mask": [(1, 64, *CLIP[1:])], "vace_strength": [1.0]},
    ),
    "Wan 2.2 I2V": Spec("WAN21_T2V", _WAN | {"in_dim": 36}, "blocks", CLIP, _START_FRAME),
    "Wan 2.2 5B": Spec("WAN22_T2V", _WAN | {"in_dim": 48, "out_dim": 48}, "blocks", (48, *CLIP[1:])),
    "causal Wan": Spec("WAN21_CausalAR_T2V", _WAN, "blocks", CLIP),
    "HunyuanVideo": Spec("HunyuanVideo", _HUNYUAN, "double_blocks", CLIP),
    "HunyuanVideo 1.5": Spec("HunyuanVideo15", _HUNYUAN_15, "double_blocks", (32, 3, 4, 4)),
    "LTX-Video": Spec("LTXV", _LTX, "transformer_blocks", (128, 3, 4, 4), {"attention_mask": torch.ones(1, 4).long()}),
    "LTX-2": Spec("LTXAV", _LTX_2, "transformer_blocks", ((128, 3, 4, 4), (8, 6, 16)), text_width=2 * WIDTH),
    "MiniMax H3": Spec("MiniMaxH3", _H3, "blocks", ((24, 3, 8, 8), (32, 2, 12))),
    "HiDream": Spec("HiDream", _HIDREAM, "double_stream_blocks", extras={"conditioning_llama3": (1, 4, 4, WIDTH)}),
    "Cosmos Predict2": Spec("CosmosT2IPredict2", _COSMOS, "blocks", _STILL),
    "Anima": Spec("Anima", _COSMOS, "blocks", _STILL),
    "AuraFlow": Spec("AuraFlow", _AURA, "double_layers", (4, 8, 8)),
    "UNet": Spec("SD15", _UNET, "output_blocks", (4, 8, 8)),
}  # fmt: skip


def randomise(network, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for name, weight in network.named_parameters():
        values = torch.randn(weight.shape, generator=generator)
        if weight.ndim > 1:
            values *= 0.5 / weight[0].numel() ** 0.5
        else:
            values = 0.1 * values + (not name.endswith("bias"))
        weight.data = values.to(weight)


def is_available(name):
    return hasattr(comfy.supported_models, SPECS[name].host_class)


def build(name, seed=0, dtype=torch.float32, **changes):
    spec = SPECS[name]
    config = getattr(comfy.supported_models, spec.host_class)(spec.config | changes)
    config.set_inference_dtype(dtype, None)
    model = config.get_model({})
    if name == "Anima":  # its text adapter has one large size, and runs only on real tokens
        del model.diffusion_model.llm_adapter
    if name == "MiniMax H3":  # its RoPE frequencies come from the checkpoint
        model.diffusion_model.rope.inv_freq.copy_(torch.logspace(0, -3, 4))
    randomise(model.diffusion_model, seed)
    return comfy.model_patcher.ModelPatcher(
        model.eval(), comfy.model_management.get_torch_device(), torch.device("cpu")
    )


def inputs(name, seed=0, batch=1):
    """A latent, and positive and negative conditioning, that suit the model."""
    spec, generator = SPECS[name], torch.Generator().manual_seed(seed)

    def filled(value):
        if isinstance(value, list):
            return [filled(item) for item in value]
        return torch.rand(value, generator=generator) if isinstance(value, tuple) else value

    extras = {key: filled(value) for key, value in spec.extras.items()}
    prompts = ([[filled((1, 4, spec.text_width)), {"pooled_output": filled((1, WIDTH)), **extras}]] for _ in range(2))
    if isinstance(spec.latent[0], tuple):
        return comfy.nested_tensor.NestedTensor([torch.zeros(batch, *shape) for shape in spec.latent]), *prompts
    return torch.zeros(batch, *spec.latent), *prompts
