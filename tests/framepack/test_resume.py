import errno
import gc
import os
import shutil
from types import SimpleNamespace

import comfy.model_management
import comfy.patcher_extension
import comfy.sd
import comfy.utils
import pytest
import torch
from comfy.ldm.modules.attention import attention_basic, attention_sub_quad
from comfy_extras.nodes_model_advanced import RescaleCFG
from inprocess import run_node
from miniatures import video_kit, words
from oricache.nodes.framepack.resume import digest, identity, store
from safetensors.torch import load, save, save_file

F1, INVERTED = "forward (F1)", "inverted"
GUIDED = {"cfg": 2.0, "negative": words.conditioning("")}
Cancelled = comfy.model_management.InterruptProcessingException
pytestmark = pytest.mark.usefixtures("own_store")


def video(model, sections=1, **inputs):
    return video_kit.sample(model, sections, **{"size": 2, "steps": 2, "resume": True} | inputs)


def stored():
    return sorted(store.folder().glob("*"), key=lambda path: path.stat().st_mtime_ns)


def later(text, section):
    return video_kit.timed_prompt(words.conditioning("red ring"), text, section)


def lora(seed):
    down = torch.randn(2, 64, generator=torch.Generator().manual_seed(seed))
    return {
        f"transformer_blocks.0.attn.to_v.lora_{name}.weight": one
        for name, one in zip("AB", (down, down.T.contiguous()), strict=True)
    }


def with_lora(model, seed=0, strength=1.0, loader=comfy.sd.load_lora_for_models):
    return loader(model, None, lora(seed), strength, 0)[0]


def overwrite(path, weights):
    """In place, so that whoever has mapped the file sees the new bytes, and with its date set back."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        with path.open("r+b") as file:
            file.write(save(weights))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def stock(node, model, *inputs):
    return run_node(f"comfy_extras.nodes_{node}", model, *inputs)


def cancelled_at(step, monkeypatch, run):
    def cancel(_, value, *__):
        comfy.model_management.interrupt_current_processing(value == step)

    with monkeypatch.context() as patched, pytest.raises(Cancelled):
        patched.setattr(comfy.utils.ProgressBar, "update_absolute", cancel)
        run()


@pytest.mark.parametrize("mode", [F1, INVERTED])
def test_a_cancelled_job_carries_on_to_the_same_bits(moving_shapes, method, mode, records, monkeypatch):
    job = {"mode": mode, "method": method, "delta": 0.3, "steps": 10, "first_section": "computed"}
    job |= GUIDED if mode == F1 else {}
    unbroken = video(moving_shapes, 2, resume=False, **job)
    assert not stored()
    cancelled_at(12, monkeypatch, lambda: video(moving_shapes, 2, **job))
    assert video(video_kit.load(), 2, **job).equal(unbroken)
    whole, _, resumed = records
    assert resumed.steps == whole.steps[10:] and resumed.computed < 10
    assert resumed.as_dict()["restored"] == [0]
    assert "1 of 2 sections restored" in resumed.headline() and "of 10 " in resumed.headline()
    assert sorted(resumed.playback) == [(0, ""), (1, "")]


def test_f1_generates_only_what_changed(ours, records):
    short = video(ours, 2, positive=words.conditioning("red ring"))
    assert video(ours, 3, positive=later("blue", 3))[:, :, :19].equal(short)
    changed = video(ours, 3, positive=later("green", 3))
    video(ours, 3, positive=later("green", 2))
    video(ours, 2, positive=words.conditioning("red ring"))
    assert [record.restored for record in records] == [[], [0, 1], [0, 1], [0], [0, 1]]
    assert records[-1].headline().endswith("Nothing was sampled.")
    assert changed.equal(video(ours, 3, positive=later("green", 3), resume=False))


def test_a_longer_inverted_video_starts_afresh(ours, records):
    video(ours, 1, mode=INVERTED)
    video(ours, 2, mode=INVERTED)
    assert not records[-1].restored


def test_no_change_of_input_reuses_a_section(ours, records):
    same, other = video_kit.scene(0, 2), video_kit.scene(1, 2)
    changes = [
        {}, {"seed": 1}, {"steps": 3}, {"guidance": 9.0}, {"shift": 3.0}, {"mode": INVERTED}, {"delta": 0.2},
        {"method": "paper"}, {"cache_order": 2}, {"alpha": 0.4}, {"first_section": "computed"},
        {"watched_tokens": "all"}, {"max_consecutive_skips": 1}, {"cache_storage": "cpu"},
        *({name: value} for name, value in other.items()),
        GUIDED, GUIDED | {"cfg": 3.0}, GUIDED | {"cfg_rescale": 0.5}, GUIDED | {"negative": other["positive"]},
        {"previous_video": other["start_latent"]}, {"mode": INVERTED, "end_latent": other["start_latent"]},
    ]  # fmt: skip
    for change in changes:
        video(ours, **same | change)
        assert not records[-1].restored, change
    assert len(stored()) == len(changes)


def test_no_change_of_model_or_code_reuses_a_section(checkpoint_file, records, monkeypatch):
    plain = video_kit.load(checkpoint_file)

    def variants():
        halved = plain.clone()
        halved.set_model_compute_dtype(torch.bfloat16)
        yield from (plain, video_kit.checkpoint.load(checkpoint_file, "fp8_e4m3fn"), halved)
        yield from (with_lora(plain), with_lora(plain, seed=1), with_lora(plain, strength=0.5))
        yield from (RescaleCFG().patch(plain, multiplier)[0] for multiplier in (0.5, 0.7))

    for expected in ([], [0]):
        for model in variants():
            video(model)
            assert records[-1].restored == expected
    for owner, name in ((identity, "CODE"), (identity.comfyui_version, "__version__")):
        monkeypatch.setattr(owner, name, "another")
        video(plain)
        assert not records[-1].restored


def test_a_model_overwritten_under_its_name_reuses_no_section(checkpoint_file, tmp_path, records):
    weights, path = load(checkpoint_file.read_bytes()), tmp_path / "model.safetensors"
    save_file(weights, path)
    video(before := video_kit.load(path))
    weights["transformer_blocks.1.attn.to_v.weight"][5, 7] += 1e-3
    overwrite(path, weights)
    video(before)
    assert "the model's file has changed" in records[-1].summary()
    for _ in range(2):
        video(video_kit.load(path))
    assert [record.restored for record in records] == [[], [], [], [0]]


@pytest.mark.parametrize("when", ["between runs", "during a run"])
def test_a_lora_overwritten_in_place_never_serves_the_others_video(
    checkpoint_file, tmp_path, records, monkeypatch, when
):
    def restarted():
        weights = comfy.utils.load_torch_file(str(path))
        return comfy.sd.load_lora_for_models(video_kit.load(checkpoint_file), None, weights, 1.0, 0)[0]

    save_file(lora(0), path := tmp_path / "lora.safetensors")
    model = restarted()
    if when == "between runs":
        video(model, seed=1)
        overwrite(path, lora(1))
        video(model, seed=2)
    else:
        model.patch_model(model.load_device, lowvram_model_memory=1)  # so that the LoRA is read at every step
        with monkeypatch.context() as patched:
            patched.setattr(comfy.model_management, "load_models_gpu", lambda *_, **__: None)
            patched.setattr(comfy.utils.ProgressBar, "update_absolute", lambda *_: overwrite(path, lora(1)))
            video(model, seed=2)
        assert "changed during the run" in records[-1].summary()
    for seed in (1, 0):
        overwrite(path, lora(seed))
        assert video(restarted(), seed=2).equal(video(restarted(), seed=2, resume=False))
        assert bool(records[-2].restored) == (when == "between runs" and seed == 1)


@pytest.mark.parametrize("step", [1, 4])
def test_a_patch_with_momentum_resumes_to_the_same_bits(ours, records, monkeypatch, step):
    def with_apg():
        return stock("apg.APG", ours, 1.0, 5.0, 0.5)

    job, model = GUIDED | {"steps": 3, "delta": 0}, with_apg()
    cancelled_at(step, monkeypatch, lambda: video(model, 2, **job))
    resumed = video(model, 2, **job)
    assert records[-1].restored == [0] * (step > 3)
    assert resumed.equal(video(with_apg(), 2, resume=False, **job))
    assert not resumed.equal(video(ours, 2, resume=False, **job))


def test_the_bypass_lora_loader_resumes_and_so_does_the_model_without_it(checkpoint_file, records):
    plain = video_kit.load(checkpoint_file)
    models = [with_lora(plain, *case, comfy.sd.load_bypass_lora_for_models) for case in ((0, 1), (1, 1), (0, 0.5))]
    first = [video(model) for model in (*models, plain)]
    assert len(stored()) == 4 and first[-1].equal(video(video_kit.load(checkpoint_file), resume=False))
    for model, expected in zip((*models, plain), first, strict=True):
        assert video(model).equal(expected) and records[-1].restored == [0]


@pytest.mark.parametrize(
    "patch",
    [
        lambda model, x: stock("slg.SkipLayerGuidanceDiT", model, x, 0.0, 1.0, "0", "1"),
        lambda model, x: stock("slg.SkipLayerGuidanceDiTSimple", model, 0.0, x, "0", "1"),
        lambda model, x: stock("pag.PerturbedAttentionGuidance", model, x),
        lambda model, x: stock("eps.TemporalScoreRescaling", model, x, 1.0),
        lambda model, x: stock("nag.NAGuidance", model, 5.0, x, 1.5),
        lambda model, x: stock("fresca.FreSca", model, x, 1.25, 1),
    ],
)
def test_a_stock_patch_resumes_under_its_own_settings(ours, records, patch):
    for setting in (0.5, 0.7, 0.5):
        video(patch(ours, setting), **GUIDED)
    assert [record.restored for record in records] == [[], [], [0]]


def test_a_stock_object_that_refers_to_itself_resumes(ours, records):
    """As later ComfyUIs' Model Attention Backend and Block Sparse Attention do."""
    for backend in (attention_basic, attention_sub_quad, attention_basic):
        holder, model = comfy.patcher_extension.PatcherInjection(backend, None), ours.clone()
        holder.eject = {holder, backend}
        model.model_options["transformer_options"]["backend"] = holder
        video(model)
    assert [record.restored for record in records] == [[], [], [0]]


def test_a_patch_that_stops_resuming_is_named_with_its_node_and_pack(tmp_path):
    source = "class Sharpen:\n def patch(self):\n  return lambda call: call"
    exec(compile(source, tmp_path / "custom_nodes" / "Their-Pack" / "nodes.py", "exec"), names := {})
    with pytest.raises(digest.Opaque, match=r"^Sharpen\.patch\.<lambda> in Their-Pack$"):
        digest.digest({"patches": [names["Sharpen"]().patch()]})
    with pytest.raises(digest.Opaque, match=r"^RescaleCFG, which uses Generator$"):
        digest.digest(RescaleCFG().patch(video_kit.load(), torch.Generator())[0].model_options)


def test_an_unknown_patch_is_named_and_never_trusted(ours, records):
    def other_pack(apply_model, call):
        return apply_model(call["input"], call["timestep"], **call["c"]) / 2

    plain, wrapped = video(ours), ours.clone()
    wrapped.set_model_unet_function_wrapper(other_pack)
    assert not video(wrapped).equal(plain)
    assert "cannot be resumed" in records[-1].summary() and "other_pack" in records[-1].summary()
    with ours.model.diffusion_model.img_in["proj"].register_forward_hook(lambda _, __, out: out / 2):
        assert not video(ours).equal(plain)
    assert len(stored()) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + bytes(9), lambda _: b""])
def test_a_damaged_section_is_made_again(ours, records, damage):
    first = video(ours, 2)
    (path, _) = stored()
    path.write_bytes(damage(path.read_bytes()))
    assert video(ours, 2).equal(first) and records[-1].restored == [1]


@pytest.mark.parametrize("full", ["while writing", "nearly"])
def test_a_full_disk_costs_only_the_resuming(ours, records, monkeypatch, full):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if full == "nearly":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8))
    else:
        monkeypatch.setattr(os, "fsync", no_space)
    assert video(ours).equal(video(ours, resume=False))
    assert "could not be stored" in records[0].summary() and not stored()


def test_the_store_keeps_to_its_limit_and_drops_the_least_recently_used(ours, records, monkeypatch):
    video(ours, seed=0)
    monkeypatch.setattr(store, "LIMIT", 2.5 * stored()[0].stat().st_size)
    (store.folder() / "killed.1.partial").write_bytes(stored()[0].read_bytes())
    os.utime(store.folder() / "killed.1.partial", (0, 0))
    for seed in (0, 1, 0, 2, 0, 1):
        video(ours, seed=seed)
    assert [bool(record.restored) for record in records[1:]] == [True, False, True, False, True, False]
    assert [path.suffix for path in stored()] == [".section"] * 2


def test_comfyui_keeps_track_of_the_loaded_model(ours):
    video(with_lora(ours))
    video(ours)
    gc.collect()
    assert ours in comfy.model_management.loaded_models()


def test_continuing_at_the_same_seed_equals_one_long_run(ours):
    job = {"delta": 0, "resume": False}
    first = {"samples": video(ours, 2, **job)}
    assert video(ours, 1, previous_video=first, **job).equal(video(ours, 3, **job))
