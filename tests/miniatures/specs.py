"""For each model, the host's class, a miniature configuration, and the shapes of its inputs."""

from dataclasses import dataclass, field

import torch
from comfyui_version import __version__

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
    gain: float = 1.0  # the mean of the norms' weights; 0 where the network adds the 1 itself
    unused: tuple = ()  # side networks that have one large size, and that these inputs never reach


def _since_0_30(**settings):
    """Settings that older hosts do not accept."""
    return settings if [int(part) for part in __version__.split(".")[:2]] >= [0, 30] else {}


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
_KREA_2 = {
    "features": 32, "tdim": 32, "txtdim": WIDTH, "heads": 2, "kvheads": 1, "layers": 2, "txtlayers": 2, "txtheads": 2,
    "txtkvheads": 2,
}  # fmt: skip
_RADIANCE = _CHROMA | {
    "image_model": "chroma_radiance", "in_channels": 3, "out_channels": 3, "patch_size": 4, "nerf_hidden_size": 8,
    "nerf_mlp_ratio": 2, "nerf_depth": 1, "nerf_max_freqs": 2, "nerf_tile_size": 512, "nerf_final_head_type": "conv",
    "nerf_embedder_dtype": torch.float32, "use_x0": False,
} | _since_0_30(use_sequential_txt_ids=False)  # fmt: skip
_LONGCAT = _FLUX | {"guidance_embed": False, "vec_in_dim": None, "txt_ids_dims": [1, 2]}
_LENS = {
    "num_layers": 2, "attention_head_dim": 16, "num_attention_heads": 2, "enc_hidden_dim": WIDTH,
    "axes_dims_rope": (4, 6, 6),
}  # fmt: skip
_JOY = {"hidden_size": 32, "num_attention_heads": 2, "text_dim": WIDTH, "num_layers": 2, "rope_dim_list": [4, 6, 6]}
_OMNIGEN = {
    "hidden_size": 32, "num_layers": 2, "num_refiner_layers": 1, "num_attention_heads": 2, "num_kv_heads": 1,
    "multiple_of": 16, "axes_dim_rope": (4, 6, 6),
}  # fmt: skip
_IDEOGRAM = {
    "num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 16, "intermediate_size": 64, "adaln_dim": 16,
    "llm_features_dim": WIDTH, "mrope_section": [4, 2, 2],
}  # fmt: skip
_ERNIE = {
    "hidden_size": 32, "num_attention_heads": 2, "num_layers": 2, "ffn_hidden_size": 64, "text_in_dim": WIDTH,
    "rope_axes_dim": (4, 6, 6),
}  # fmt: skip
_PIXEL_DIT = {
    "num_groups": 2, "hidden_size": 32, "pixel_hidden_size": 4, "pixel_attn_hidden_size": 32, "pixel_num_groups": 2,
    "patch_depth": 2, "pixel_depth": 1, "txt_embed_dim": WIDTH,
}  # fmt: skip
_HIDREAM_O1 = {
    "text_config_overrides": {
        "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2,
        "num_key_value_heads": 1, "head_dim": 16, "rope_dims": [4, 2, 2],
    },
    "vision_config_overrides": {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2},
}  # fmt: skip
_KANDINSKY = {
    "in_text_dim": WIDTH, "in_text_dim2": WIDTH, "time_dim": 32, "model_dim": 32, "ff_dim": 64, "num_text_blocks": 1,
    "num_visual_blocks": 2, "axes_dims": (4, 6, 6),
}  # fmt: skip
_HUNYUAN_DIT = {
    "hidden_size": 32, "depth": 4, "num_heads": 2, "text_states_dim": WIDTH, "text_states_dim_t5": WIDTH,
    "text_len": 4, "text_len_t5": 4,
}  # fmt: skip
_MOCHI = {
    "in_channels": 12, "hidden_size_x": 32, "hidden_size_y": 16, "depth": 2, "num_heads": 2, "use_t5": True,
    "t5_feat_dim": WIDTH, "learn_sigma": False, "use_extended_posenc": True, "posenc_preserve_area": True,
    "timestep_scale": 1000.0, "qk_norm": True, "qkv_bias": False, "out_bias": True,
    "mlp_ratio_x": 384,  # the host asserts the MLP's width
}  # fmt: skip
_COGVIDEO = {
    "num_attention_heads": 2, "attention_head_dim": 16, "in_channels": 48, "time_embed_dim": 32, "num_layers": 2,
    "text_embed_dim": WIDTH, "patch_size_t": 2, "use_rotary_positional_embeddings": True,
}  # fmt: skip
_SEEDVR = {
    "norm_eps": 1e-5, "num_layers": 2, "mlp_type": "swiglu", "vid_dim": 32, "txt_in_dim": WIDTH, "heads": 2,
    "head_dim": 16, "mm_layers": 1, "rope_dim": 12, "vid_out_norm": True,
}  # fmt: skip
_XL = _UNET | {"num_head_channels": 16, "use_linear_in_transformer": True, "num_classes": "sequential"}
_SVD = _XL | {
    "in_channels": 8, "adm_in_channels": 768, "use_temporal_attention": True, "use_temporal_resblock": True,
    "extra_ff_mix_layer": True, "use_spatial_context": True, "merge_strategy": "learned_with_images",
    "merge_factor": 0.0, "video_kernel_size": [3, 1, 1], "num_res_blocks": [1], "channel_mult": [1],
    "transformer_depth": [0], "transformer_depth_output": [0, 0],
}  # fmt: skip
_STABLE_AUDIO = {"embed_dim": 64, "depth": 2, "num_heads": 2, "project_cond_tokens": True}
_STABLE_AUDIO_3 = _STABLE_AUDIO | {
    "io_channels": 256, "global_cond_dim": 768, "global_cond_type": "adaLN", "global_cond_shared_embed": True,
    "timestep_features_type": "expo", "local_add_cond_dim": 257, "num_memory_tokens": 2,
}  # fmt: skip
_ACE = {
    "num_layers": 2, "attention_head_dim": 16, "num_attention_heads": 2, "max_position": 64,
    "text_embedding_dim": WIDTH, "lyric_encoder_vocab_size": 8, "lyric_hidden_size": 32,
}  # fmt: skip
_ACE_15 = {
    "hidden_size": 32, "text_hidden_dim": WIDTH, "num_dit_layers": 2, "num_lyric_layers": 1, "num_timbre_layers": 1,
    "num_tokenizer_layers": 1, "num_heads": 2, "num_kv_heads": 1, "head_dim": 16, "intermediate_size": 64,
    "fsq_dim": 32,
} | _since_0_30(encoder_hidden_size=32, encoder_intermediate_size=64, encoder_num_heads=2)  # fmt: skip
_HUNYUAN_3D = {"context_in_dim": WIDTH, "hidden_size": 32, "num_heads": 2, "depth": 2, "depth_single_blocks": 2}
_HUNYUAN_3D_21 = {
    "hidden_size": 32, "context_dim": WIDTH, "depth": 3, "num_heads": 2, "num_moe_layers": 1, "num_experts": 2,
}  # fmt: skip
_TRIPO = {
    "q_token_length": 16, "model_channels": 48, "cond_channels": WIDTH, "num_blocks": 2, "num_refiner_blocks": 1,
    "num_head_channels": 24,
}  # fmt: skip

_REFERENCE = {"reference_latents": [(1, 16, 8, 8)]}
_START_FRAME = {"concat_latent_image": (1, *CLIP), "concat_mask": (1, 1, *CLIP[1:])}
_STILL = (16, 1, 8, 8)
_MASK = {"attention_mask": torch.ones(1, 4).long()}
_CAMERA = _START_FRAME | {"camera_conditions": (1, 24, 3, 64, 64)}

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
    "LTX-Video": Spec("LTXV", _LTX, "transformer_blocks", (128, 3, 4, 4), _MASK),
    "LTX-2": Spec("LTXAV", _LTX_2, "transformer_blocks", ((128, 3, 4, 4), (8, 6, 16)), text_width=2 * WIDTH),
    "MiniMax H3": Spec("MiniMaxH3", _H3, "blocks", ((24, 3, 8, 8), (32, 2, 12))),
    "HiDream": Spec("HiDream", _HIDREAM, "double_stream_blocks", extras={"conditioning_llama3": (1, 4, 4, WIDTH)}),
    "Cosmos Predict2": Spec("CosmosT2IPredict2", _COSMOS, "blocks", _STILL),
    "Anima": Spec("Anima", _COSMOS, "blocks", _STILL, unused=("llm_adapter",)),
    "AuraFlow": Spec("AuraFlow", _AURA, "single_layers", (4, 8, 8)),
    "UNet": Spec("SD15", _UNET, "output_blocks", (4, 8, 8)),
    "SDXL": Spec("SDXL", _XL | {"adm_in_channels": WIDTH + 6 * 256}, "output_blocks", (4, 8, 8)),
    "SDXL refiner": Spec("SDXLRefiner", _XL | {"adm_in_channels": WIDTH + 5 * 256}, "output_blocks", (4, 8, 8)),
    "SVD": Spec("SVD_img2vid", _SVD, "output_blocks", (4, 8, 8)),
    "Lotus": Spec("LotusD", _XL | {"adm_in_channels": 4}, "output_blocks", (4, 8, 8)),
    "Krea 2": Spec("Krea2", _KREA_2, "blocks", _STILL, text_width=2 * WIDTH, gain=0.0),
    "Krea 2 reference": Spec(
        "Krea2", _KREA_2, "blocks", _STILL,
        {"reference_latents": [(1, *_STILL)], "reference_latents_method": "index_timestep_zero"}, 2 * WIDTH, gain=0.0,
    ),
    "Chroma Radiance": Spec("ChromaRadiance", _RADIANCE, "double_blocks", (3, 16, 16)),
    "LongCat-Image": Spec("LongCatImage", _LONGCAT, "double_blocks"),
    "Lens": Spec("Lens", _LENS, "transformer_blocks", (128, 4, 4), text_width=4 * WIDTH),
    "Mage-Flow": Spec("MageFlow", _QWEN, "transformer_blocks", (128, 4, 4), {"reference_latents": [(1, 128, 4, 4)]}),
    "JoyImage": Spec("JoyImage", _JOY, "double_blocks", _STILL, {"reference_latents": [(1, *_STILL)]}),
    "OmniGen2": Spec("Omnigen2", _OMNIGEN | {"text_feat_dim": WIDTH}, "layers", extras=_MASK | _REFERENCE),
    "Boogu": Spec(
        "Boogu", _OMNIGEN | {"instruction_feat_dim": WIDTH, "num_double_stream_layers": 1}, "single_stream_layers",
        extras=_MASK,
    ),
    "Ideogram 4": Spec("Ideogram4", _IDEOGRAM, "layers", (128, 4, 4)),
    "ERNIE-Image": Spec("ErnieImage", _ERNIE, "layers", (128, 4, 4)),
    "PixelDiT": Spec("PixelDiTT2I", _PIXEL_DIT, "patch_blocks", (3, 32, 32)),
    "PiD": Spec(
        "PiD", _PIXEL_DIT | {"lq_hidden_dim": 32, "lq_num_res_blocks": 1}, "patch_blocks", (3, 32, 32),
        {"lq_latent": (1, 16, 1, 1), "degrade_sigma": (1,)},
    ),
    "HiDream O1": Spec(
        "HiDreamO1", _HIDREAM_O1, "language_model.layers", (3, 64, 64),
        {"text_input_ids": torch.tensor([[1, 2, 3, 151673]])},  # the last token stands for the timestep
    ),
    "HunyuanDiT": Spec(
        "HunyuanDiT", _HUNYUAN_DIT, "blocks", (4, 8, 8),
        _MASK | {"conditioning_mt5xl": (1, 4, WIDTH), "attention_mask_mt5xl": _MASK["attention_mask"]},
    ),
    "Kandinsky 5 image": Spec("Kandinsky5Image", _KANDINSKY | {"visual_embed_dim": 64}, "visual_transformer_blocks"),
    "Kandinsky 5 video": Spec("Kandinsky5", _KANDINSKY, "visual_transformer_blocks", CLIP),
    "Wan Fun Control": Spec("WAN21_FunControl2V", _WAN | {"model_type": "i2v", "in_dim": 48}, "blocks", CLIP),
    "Wan 2.1 Camera": Spec("WAN21_Camera", _WAN | {"model_type": "camera", "in_dim": 32}, "blocks", CLIP, _CAMERA),
    "Wan 2.2 Camera": Spec("WAN22_Camera", _WAN | {"model_type": "camera_2.2", "in_dim": 36}, "blocks", CLIP, _CAMERA),
    "Wan HuMo": Spec(
        "WAN21_HuMo", _WAN | {"model_type": "humo", "in_dim": 36}, "blocks", CLIP,
        {"reference_latents": [(1, *_STILL)]}, unused=("audio_proj",),
    ),
    "Wan S2V": Spec(
        "WAN22_S2V", _WAN | {"model_type": "s2v", "audio_dim": 8, "audio_inject_layers": [0, 3]}, "blocks", CLIP,
        {"audio_embed": (1, 25, 8, 12), "reference_latents": [(1, *_STILL)]},
    ),
    "Wan Animate": Spec(
        "WAN22_Animate", _WAN | {"model_type": "animate", "in_dim": 36}, "blocks", CLIP,
        _START_FRAME | {"pose_video_latent": (1, *CLIP)}, unused=("motion_encoder", "face_encoder"),
    ),
    "Wan SCAIL 2": Spec(
        "WAN21_SCAIL2", _WAN | {"model_type": "scail2", "in_dim": 20}, "blocks", CLIP,
        {"reference_latents": [(1, *_STILL)], "pose_video_latent": (1, 16, 3, 4, 4)},
    ),
    "Wan Dancer": Spec(
        "WAN22_WanDancer",
        _WAN | {"model_type": "wandancer", "in_dim": 36, "audio_inject_layers": [0, 3], "music_dim": 32,
                "music_latent_dim": 32},
        "blocks", CLIP, _START_FRAME | {"audio_embed": (1, 9, 35)},
    ),
    "HunyuanVideo 1.5 SR": Spec(
        "HunyuanVideo15_SR_Distilled", _HUNYUAN_15 | {"in_channels": 98, "meanflow": True}, "double_blocks",
        (32, 3, 4, 4),
    ),
    "Mochi": Spec("GenmoMochi", _MOCHI, "blocks", (12, *CLIP[1:]), _MASK),
    "CogVideoX inpaint": Spec("CogVideoX_Inpaint", _COGVIDEO, "blocks", (16, 2, 8, 8)),
    "SeedVR2": Spec("SeedVR2", _SEEDVR, "blocks", _STILL, {"condition": (1, 17, *_STILL[1:])}),
    "Stable Audio Open": Spec("StableAudio", _STABLE_AUDIO, "transformer.layers", (64, 16), text_width=768),
    "Stable Audio 3": Spec("StableAudio3", _STABLE_AUDIO_3, "transformer.layers", (256, 16), text_width=768),
    "ACE-Step": Spec(
        "ACEStep", _ACE, "transformer_blocks", (8, 16, 12), {"conditioning_lyrics": torch.tensor([[1, 2, 3]])}
    ),
    "ACE-Step 1.5": Spec("ACEStep15", _ACE_15, "decoder.layers", (64, 10), {"conditioning_lyrics": (1, 3, WIDTH)}),
    "Hunyuan3D 2": Spec("Hunyuan3Dv2", _HUNYUAN_3D, "double_blocks", (64, 16)),
    "Hunyuan3D 2.1": Spec("Hunyuan3Dv2_1", _HUNYUAN_3D_21, "blocks", (64, 16)),
    "TripoSplat": Spec("TripoSplat", _TRIPO, "blocks", ((16, 16), (1, 5))),
}  # fmt: skip
