import comfy.model_management
import comfy.sd
import folder_paths
import pytest
import torch
from inprocess import run_node
from miniatures import kit, video_kit
from oricache.nodes.framepack.model.files import model_names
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
        assert model.model.diffusion_model.single_blocks[0].linear1.weight.dtype == torch.float8_e4m3fn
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


@pytest.mark.parametrize("missing", [1000, 500_000])
def test_an_unfinished_download_of_full_length_is_refused(checkpoint_file, tmp_path, missing):
    (tmp_path / "cut.safetensors").write_bytes(checkpoint_file.read_bytes()[:-missing] + bytes(missing))
    with pytest.raises(ValueError, match="download did not finish"):
        video_kit.load(tmp_path / "cut.safetensors")


@pytest.mark.parametrize("prefix", ["model.diffusion_model.", "transformer."])
def test_prefixed_keys_load(theirs, checkpoint_file, tmp_path, prefix):
    save_file({prefix + name: weight for name, weight in theirs.state_dict().items()}, tmp_path / "a.safetensors")
    assert short_video(video_kit.load(tmp_path / "a.safetensors")).equal(short_video(video_kit.load(checkpoint_file)))


@pytest.mark.parametrize(
    ("name", "suits"), [("FramePack_F1_I2V_HY_20250503", "forward (F1)"), ("FramePackI2V_HY_bf16", "inverted")]
)
def test_a_mode_that_does_not_suit_the_files_name_gets_a_note(checkpoint_file, tmp_path, records, name, suits):
    (tmp_path / f"{name}.safetensors").write_bytes(checkpoint_file.read_bytes())
    model = video_kit.load(tmp_path / f"{name}.safetensors")
    for mode in ("forward (F1)", "inverted"):
        short_video(model, mode=mode, steps=1)
        assert (f"needs mode {suits}" in records[-1].summary()) == (mode != suits)
