import os
import shutil
import sys
from pathlib import Path

import comfy.lora
import comfy.memory_management
import comfy.model_management
import comfy.model_patcher
import comfy.sd
import comfy_aimdo.control
import folder_paths
import pytest
import torch
from bench import real_size_files
from inprocess import run_node
from miniatures import kit, video_kit
from oricache.nodes.framepack.model.files import model_names
from oricache.nodes.framepack_loader import ARCacheFramePackLoader
from safetensors.torch import save_file


@pytest.fixture
def models(tmp_path, monkeypatch):
    for kind in ("diffusion_models", "diffusers"):
        (tmp_path / kind).mkdir()
        extensions = folder_paths.folder_names_and_paths[kind][1]
        monkeypatch.setitem(folder_paths.folder_names_and_paths, kind, ([str(tmp_path / kind)], extensions))
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
    return tmp_path


def load(name, **options):
    return run_node("oricache.nodes.framepack_loader.ARCacheFramePackLoader", name, **options)


def short_video(model, **inputs):
    return video_kit.sample(model, 1, size=4, **{"steps": 3, "delta": 0} | inputs)


def save_shards(weights, folder):
    folder.mkdir(parents=True)
    for part in range(3):
        shard = dict(list(weights.items())[part::3])
        save_file(shard, folder / f"diffusion_pytorch_model-0000{part + 1}-of-00003.safetensors")


def relative_error(video, reference):
    return float((video - reference).norm() / reference.norm())


@pytest.mark.parametrize("kind", ["diffusers", "diffusion_models"])
def test_sharded_folder(models, theirs, ours, kind):
    save_shards(theirs.state_dict(), models / kind / "lllyasviel" / "FramePackI2V_HY")
    assert "lllyasviel/FramePackI2V_HY" in model_names()
    torch.testing.assert_close(short_video(load("lllyasviel/FramePackI2V_HY")), short_video(ours), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("stored", "weight_dtype", "tolerance"),
    [(torch.bfloat16, "default", 0.02), (torch.float8_e4m3fn, "default", 0.1), (torch.bfloat16, "fp8_e4m3fn", 0.1)],
)
def test_low_precision_files(models, theirs, ours, stored, weight_dtype, tolerance):
    weights = {
        name: weight.to(stored if weight.ndim == 2 and "norm" not in name else torch.bfloat16)
        for name, weight in theirs.state_dict().items()
    }
    save_file(weights, models / "diffusion_models" / "small.safetensors")
    model = load("small.safetensors", weight_dtype=weight_dtype)
    if weight_dtype != "default":
        assert model.model.diffusion_model.single_blocks[0].linear1.mlp.weight.dtype == torch.float8_e4m3fn
    assert 0 < relative_error(short_video(model), short_video(ours)) < tolerance


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_low_precision_arithmetic(checkpoint_file, ours, method, records, dtype):
    model = video_kit.load(checkpoint_file)
    model.set_model_compute_dtype(dtype)
    settings = {"steps": 10, "delta": 0.3, "method": method}
    assert relative_error(short_video(model, **settings), short_video(ours, steps=10)) < 0.3
    assert method == "paper" or records[0].computed < 10


def test_offloaded_weights_give_the_same_video(checkpoint_file, ours, monkeypatch):
    model = video_kit.load(checkpoint_file)
    model.set_model_compute_dtype(torch.float32)
    expected = short_video(ours)
    model.patch_model(model.load_device, lowvram_model_memory=model.model_size() // 4)
    monkeypatch.setattr(comfy.model_management, "load_models_gpu", lambda *args, **kwargs: None)
    assert model.model.model_lowvram
    torch.testing.assert_close(short_video(model), expected)


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and needs sparse files")


def bytes_outside(model, folder):
    """Of the weights that do not lie in a read-only mapping of a file in `folder`."""
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]
    assert maps and not any("w" in mode for _, mode, *_ in maps)
    spans = [range(*(int(end, 16) for end in span.split("-"))) for span, *_ in maps]
    weights = model.model.diffusion_model.parameters()
    return sum(weight.nbytes for weight in weights if not any(weight.data_ptr() in span for span in spans))


@linux_only
@pytest.mark.parametrize(
    ("name", "dtype", "gigabytes"),
    [("bf16.sft", torch.bfloat16, 25.7), ("shards", torch.bfloat16, 25.7), ("fp8.sft", torch.float8_e4m3fn, 16.3)],
)
def test_a_real_size_checkpoint_stays_in_its_file(models, name, dtype, gigabytes):
    path, layout = models / "diffusion_models" / name, real_size_files.framepack_layout(dtype)
    (real_size_files.write if path.suffix else real_size_files.write_shards)(path, layout, sparse=True)
    model = load(name)
    assert model.model_size() / 1e9 == pytest.approx(gigabytes, abs=0.1)
    assert bytes_outside(model, models) < 40e6  # the one matrix whose halves are swapped
    shutil.rmtree(path.parent)


@linux_only
def test_under_dynamic_vram_the_hosts_reader_keeps_even_narrowed_weights_in_the_file(
    checkpoint_file, ours, tmp_path, monkeypatch
):
    """Without a GPU, the patcher can only say that it is dynamic. The reader and the lazy layers are the real ones."""

    class Dynamic(comfy.model_patcher.ModelPatcher):
        def is_dynamic(self):
            return True

    monkeypatch.setattr(comfy_aimdo.control, "lib", None)
    assert comfy_aimdo.control.init()
    monkeypatch.setattr(comfy.memory_management, "aimdo_enabled", True)
    monkeypatch.setattr(comfy.model_patcher, "CoreModelPatcher", Dynamic)
    model = video_kit.checkpoint.load(Path(shutil.copy(checkpoint_file, tmp_path)), "fp8_e4m3fn")
    network = model.model.diffusion_model
    assert bytes_outside(model, tmp_path) < 0.02 * model.model_size()
    part = network.single_blocks[0].linear1.mlp
    assert (part.weight_comfy_model_dtype, part.bias_comfy_model_dtype) == (torch.float8_e4m3fn, torch.float32)
    if hasattr(comfy.memory_management, "read_tensor_file_slice_into"):
        assert part.weight.untyped_storage()._comfy_tensor_file_slice.size == part.weight.nbytes
    torch.testing.assert_close(model.model.state_dict(), ours.model.state_dict(), atol=0, rtol=0)


def test_only_weights_with_memory_of_their_own_are_pinned(checkpoint_file, monkeypatch):
    pinned, model = [], video_kit.checkpoint.load(checkpoint_file, "fp8_e4m3fn").clone()
    monkeypatch.setattr(comfy.model_management, "pin_memory", pinned.append)
    model.patch_model(model.load_device, lowvram_model_memory=1)
    assert len([weight for weight in pinned if weight.dtype != torch.float8_e4m3fn]) == 2  # the swapped layer
    assert len(pinned) > 30


def test_a_device_without_fp8_gets_wider_weights(theirs, tmp_path, monkeypatch):
    save_file({name: one.to(torch.float8_e4m3fn) for name, one in theirs.state_dict().items()}, tmp_path / "a.sft")
    monkeypatch.setattr(comfy.model_management, "is_device_mps", lambda _: True)
    assert all(weight.itemsize > 1 for weight in video_kit.load(tmp_path / "a.sft").model.parameters())


def test_a_file_replaced_under_its_name_is_loaded_again(models, checkpoint_file):
    path = Path(shutil.copy(checkpoint_file, models / "diffusion_models"))
    before, dates = ARCacheFramePackLoader.fingerprint_inputs(path.name), path.stat()
    assert ARCacheFramePackLoader.fingerprint_inputs(path.name, weight_dtype="default") == before
    while path.stat().st_ctime_ns == dates.st_ctime_ns:  # the file system's clock is coarse
        path.write_bytes(checkpoint_file.read_bytes())
    os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert ARCacheFramePackLoader.fingerprint_inputs(path.name) != before


def test_memory_estimate_counts_history_and_cache(ours, monkeypatch):
    asked = []
    stock = comfy.model_management.load_models_gpu
    monkeypatch.setattr(
        comfy.model_management,
        "load_models_gpu",
        lambda models, memory_required, **_: (asked.append(memory_required), stock(models)),
    )
    for settings in ({}, {"delta": 0.1, "method": "paper"}, {"delta": 0.1, "method": "paper", "cache_order": 4}):
        short_video(ours, **settings)
    noisy_only = comfy.model_base.HunyuanVideo.memory_required(ours.model, [1, 16, 9, 4, 4])
    assert noisy_only < asked[0] < asked[1] < asked[2]


def test_bad_files_name_the_cause(models, theirs, checkpoint_file):
    folder = models / "diffusion_models"
    (folder / "flux.safetensors").write_bytes((kit.WEIGHTS / "flux.safetensors").read_bytes())
    (folder / "cut.safetensors").write_bytes(checkpoint_file.read_bytes()[:-100])
    (folder / "page.safetensors").write_text("<html>Not found</html>")
    save_shards(theirs.state_dict(), folder / "gappy")
    next((folder / "gappy").glob("*00002-of*")).unlink()
    expected = {
        "flux.safetensors": "not a FramePack checkpoint",
        "cut.safetensors": "truncated",
        "page.safetensors": "not a safetensors file",
        "gappy": "missing.*00002-of-00003",
        "absent.safetensors": "in neither",
    }
    for name, message in expected.items():
        with pytest.raises(ValueError, match=message):
            load(name)


# A LoRA's name for a layer, and the checkpoint layers that it spans.
DOUBLE, SINGLE = "transformer_blocks.1.", "single_transformer_blocks.0."
QKV = [f"{DOUBLE}attn.to_{letter}" for letter in "qkv"]
LORAS = {
    "musubi FramePack": ("lora_down", "lora_up", {
        "lora_unet_transformer_blocks_1_attn_to_k": [f"{DOUBLE}attn.to_k"],
        "lora_unet_transformer_blocks_1_attn_add_v_proj": [f"{DOUBLE}attn.add_v_proj"],
        "lora_unet_transformer_blocks_1_ff_net_0_proj": [f"{DOUBLE}ff.net.0.proj"],
        "lora_unet_single_transformer_blocks_0_proj_mlp": [f"{SINGLE}proj_mlp"],
    }),
    "diffusers": ("lora_A", "lora_B", {
        f"transformer.{DOUBLE}attn.to_q": [f"{DOUBLE}attn.to_q"],
        f"transformer.{DOUBLE}attn.to_v": [f"{DOUBLE}attn.to_v"],
        f"transformer.{SINGLE}proj_out": [f"{SINGLE}proj_out"],
        "transformer.norm_out.linear": ["norm_out.linear"],
    }),
    "HunyuanVideo dotted": ("lora_A", "lora_B", {
        "diffusion_model.double_blocks.1.img_attn_qkv": QKV,
        "diffusion_model.single_blocks.0.linear1": [*(f"{SINGLE}attn.to_{x}" for x in "qkv"), f"{SINGLE}proj_mlp"],
        "transformer.double_blocks.1.img_mlp.fc2": [f"{DOUBLE}ff.net.2"],
    }),
    "musubi HunyuanVideo": ("lora_down", "lora_up", {
        "lora_unet_double_blocks_1_img_attn_qkv": QKV,
        "lora_unet_double_blocks_1_img_mlp_fc1": [f"{DOUBLE}ff.net.0.proj"],
        "lora_unet_double_blocks_1_img_mod_linear": [f"{DOUBLE}norm1.linear"],
        "lora_unet_single_blocks_0_modulation_linear": [f"{SINGLE}norm.linear"],
    }),
}  # fmt: skip


@pytest.mark.parametrize("style", LORAS)
def test_a_lora_equals_its_merged_checkpoint(theirs, ours, tmp_path, style):
    down_name, up_name, layers = LORAS[style]
    torch.manual_seed(0)
    merged, lora = dict(theirs.state_dict()), {}
    for name, targets in layers.items():
        heights = [len(merged[f"{target}.weight"]) for target in targets]
        down, up = torch.randn(2, merged[f"{targets[0]}.weight"].shape[1]) / 4, torch.randn(sum(heights), 2) / 4
        lora |= {f"{name}.{down_name}.weight": down, f"{name}.{up_name}.weight": up}
        for target, change in zip(targets, (up @ down).split(heights), strict=True):
            merged[f"{target}.weight"] = merged[f"{target}.weight"] + change
    save_file(merged, tmp_path / "merged.safetensors")
    expected = short_video(video_kit.load(tmp_path / "merged.safetensors"))
    with_lora, _ = comfy.sd.load_lora_for_models(ours, None, lora, 1.0, 0.0)
    assert relative_error(short_video(with_lora), expected) < relative_error(short_video(ours), expected) / 50


FUSED = "diffusion_model.double_blocks.1.img_attn.qkv"
FACTORS = {
    "LoRA": {"lora_up.weight": (192, 2), "lora_down.weight": (2, 64)},
    "DoRA": {"lora_up.weight": (192, 2), "lora_down.weight": (2, 64), "dora_scale": (192, 1)},
    "LoHa": {"hada_w1_a": (192, 2), "hada_w1_b": (2, 64), "hada_w2_a": (192, 2), "hada_w2_b": (2, 64)},
    "LoKr": {"lokr_w1": (4, 4), "lokr_w2": (48, 16)},
    "difference": {"diff": (192, 64), "diff_b": (192,)},
}


@pytest.mark.parametrize(
    ("kind", "bypass"), [*((kind, False) for kind in FACTORS), ("LoRA", True), ("LoHa", True), ("LoKr", True)]
)
def test_a_patch_for_a_fused_weight_acts_as_it_would_on_one(checkpoint_file, kind, bypass):
    torch.manual_seed(0)
    lora, x = {f"{FUSED}.{name}": torch.randn(shape) for name, shape in FACTORS[kind].items()}, torch.randn(1, 3, 64)
    model = video_kit.load(checkpoint_file)
    layer = model.get_model_object(FUSED)
    fused = {end: torch.cat([getattr(part, end) for part in layer.values()]) for end in ("weight", "bias")}
    for key, patch in comfy.lora.load_lora(lora, {FUSED: "qkv.weight"}).items():
        end = key.removeprefix("qkv.")
        fused[end] = comfy.lora.calculate_weight([(0.5, patch, 1.0, None, None)], fused[end], key)
    apply = comfy.sd.load_bypass_lora_for_models if bypass else comfy.sd.load_lora_for_models
    patched, _ = apply(model, None, lora, 0.5, 0.0)
    patched.patch_model(model.load_device)
    torch.testing.assert_close(layer(x), torch.nn.functional.linear(x, **fused), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("factors", [{"oft_blocks": (4, 48, 48)}, FACTORS["DoRA"] | {"dora_scale": (1, 64)}])
def test_a_patch_that_mixes_fused_rows_is_refused(ours, factors):
    lora = {f"{FUSED}.{name}": torch.ones(shape) for name, shape in factors.items()}
    with pytest.raises(ValueError, match="mixes the rows"):
        comfy.sd.load_lora_for_models(ours, None, lora, 1.0, 0.0)


@pytest.mark.parametrize(
    "spell",
    [
        lambda path: path,
        lambda path: f"diffusion_model.{path}",
        lambda path: f"base_model.model.{path}",
        lambda path: "diffusion_model." + path.replace("_", "."),
        lambda path: "transformer." + path.replace("_", ".").replace("attn.", "attn_"),
    ],
)
def test_every_layer_of_a_lora_loads_however_it_is_spelled(theirs, ours, spell):
    def changes(spell):
        torch.manual_seed(0)
        lora = {}
        for name, weight in theirs.state_dict().items():
            if weight.ndim == 2:
                lora[f"{spell(name[:-7])}.lora_A.weight"] = torch.randn(1, weight.shape[1])
                lora[f"{spell(name[:-7])}.lora_B.weight"] = torch.randn(len(weight), 1)
        patches = comfy.sd.load_lora_for_models(ours, None, lora, 1.0, 0.0)[0].patches
        assert sum(map(len, patches.values())) == len(lora) // 2
        return {(key, one[3], float(one[1].weights[0].sum())) for key in patches for one in patches[key]}

    assert changes(spell) == changes(lambda path: f"transformer.{path}")


@pytest.mark.parametrize(
    ("layer", "down", "strength", "message"),
    [
        ("blocks.0.self_attn.q", torch.ones(1, 64), 1.0, "None of this LoRA's layers"),
        (f"{DOUBLE}attn.to_q", torch.ones(1, 48), 1.0, "for another model"),
        (f"{DOUBLE}attn.to_q", torch.full((1, 64), torch.nan), 1.0, "LoRA is damaged"),
        (f"{DOUBLE}attn.to_q", torch.ones(1, 64), torch.nan, "strength"),
    ],
)
def test_a_bad_lora_is_refused_before_any_work(ours, records, layer, down, strength, message):
    lora = {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": torch.ones(64, 1)}
    with pytest.raises(ValueError, match=message):
        short_video(comfy.sd.load_lora_for_models(ours, None, lora, strength, 0.0)[0])
    assert not records


MATRIX = f"{DOUBLE}attn.to_q.weight"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (MATRIX, lambda weight: (100 * weight).to(torch.int8), "I8 weights, with no scales"),
        (MATRIX, lambda weight: torch.ones_like(weight, dtype=torch.uint8), "U8 weights"),
        (MATRIX, torch.zeros_like, "to_q.weight is all zeros"),
        (MATRIX, lambda weight: weight.fill_diagonal_(-torch.inf).half(), "to_q.weight holds NaN or infinity"),
        (MATRIX, lambda weight: weight.fill_diagonal_(torch.nan).to(torch.float8_e4m3fn), "holds NaN"),
        ("proj_out.bias", lambda weight: weight * torch.nan, "proj_out.bias holds NaN"),
        (MATRIX, torch.sum, r"has shape \(\)"),
        ("image_projection.up.weight", torch.sum, r"has shape \(\)"),
    ],
)
def test_unusable_weights_are_refused(theirs, tmp_path, name, change, message):
    weights = theirs.state_dict()
    save_file(weights | {name: change(weights[name].clone())}, tmp_path / "bad.safetensors")
    with pytest.raises(ValueError, match=message):
        video_kit.load(tmp_path / "bad.safetensors")


def test_a_matrix_that_only_begins_with_zeros_loads(theirs, tmp_path):
    weights = theirs.state_dict()
    pruned = weights[MATRIX].clone()
    pruned[:-1] = 0
    save_file(weights | {MATRIX: pruned}, tmp_path / "pruned.safetensors")
    assert short_video(video_kit.load(tmp_path / "pruned.safetensors")).isfinite().all()


def test_damage_deep_in_a_tensor_is_named_once_an_output_is_not_finite(theirs, ours, tmp_path):
    weights = theirs.state_dict()
    damaged = weights[MATRIX].clone()
    damaged[-1, -1] = torch.nan
    save_file(weights | {MATRIX: damaged}, tmp_path / "bad.safetensors")
    model = video_kit.load(tmp_path / "bad.safetensors")
    ours.model.checkpoint.scan()  # which is sound
    with pytest.raises(ValueError, match=r"bad\.safetensors is damaged: .*to_q\.weight holds NaN"):
        short_video(model)


@pytest.mark.parametrize("missing", [1000, 500_000])
def test_an_unfinished_download_of_full_length_is_refused(checkpoint_file, tmp_path, missing):
    (tmp_path / "cut.safetensors").write_bytes(checkpoint_file.read_bytes()[:-missing] + bytes(missing))
    with pytest.raises(ValueError, match="download did not finish"):
        video_kit.load(tmp_path / "cut.safetensors")


@pytest.mark.parametrize("prefix", ["model.diffusion_model.", "transformer."])
def test_prefixed_keys_load(theirs, checkpoint_file, tmp_path, prefix):
    save_file({prefix + name: weight for name, weight in theirs.state_dict().items()}, tmp_path / "a.safetensors")
    prefixed, plain = (
        video_kit.load(path).model.state_dict() for path in (tmp_path / "a.safetensors", checkpoint_file)
    )
    torch.testing.assert_close(prefixed, plain, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "suits"), [("FramePack_F1_I2V_HY_20250503", "forward (F1)"), ("FramePackI2V_HY_bf16", "inverted")]
)
def test_a_mode_that_does_not_suit_the_files_name_gets_a_note(checkpoint_file, tmp_path, records, name, suits):
    (tmp_path / f"{name}.safetensors").write_bytes(checkpoint_file.read_bytes())
    model = video_kit.load(tmp_path / f"{name}.safetensors")
    for mode in ("forward (F1)", "inverted"):
        short_video(model, mode=mode, steps=1)
        assert (f"needs mode {suits}" in records[-1].summary()) == (mode != suits)
