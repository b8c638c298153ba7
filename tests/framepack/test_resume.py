import errno
import gc
import os
import shutil
from types import SimpleNamespace

import comfy.model_management
import comfy.sd
import comfy.utils
import folder_paths
import pytest
import torch
from comfy_extras.nodes_model_advanced import RescaleCFG
from inprocess import run_node
from miniatures import video_kit, words
from oricache.nodes.framepack.resume import identity, store
from oricache.nodes.framepack.sampling import live
from safetensors.torch import load_file, save_file

F1, INVERTED = "forward (F1)", "inverted"
Cancelled = comfy.model_management.InterruptProcessingException


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "user_directory", str(tmp_path))


def video(model, sections=1, **inputs):
    return video_kit.sample(model, sections, **{"size": 2, "steps": 2, "resume": True} | inputs)


def stored():
    return sorted(store.folder().glob("*"), key=lambda path: path.stat().st_mtime_ns)


def later(text, section):
    node = "oricache.nodes.framepack_section_prompt.ARCacheFramePackSectionPrompt"
    return run_node(node, words.conditioning("red ring"), words.conditioning(text), section)


def with_lora(model, seed=0, strength=1.0):
    down = torch.randn(2, 64, generator=torch.Generator().manual_seed(seed))
    lora = {
        "transformer_blocks.0.attn.to_q.lora_A.weight": down,
        "transformer_blocks.0.attn.to_q.lora_B.weight": down.T,
    }
    return comfy.sd.load_lora_for_models(model, None, lora, strength, 0)[0]


@pytest.mark.parametrize("mode", [F1, INVERTED])
def test_a_cancelled_job_carries_on_to_the_same_bits(moving_shapes, method, mode, records, monkeypatch):
    job = {"mode": mode, "method": method, "delta": 0.3, "steps": 10, "first_section": "computed"}
    job |= {"cfg": 2.0, "negative": words.conditioning("")} if mode == F1 else {}
    unbroken = video(moving_shapes, 2, resume=False, **job)
    assert not stored()

    def cancel(_, value, *__):
        comfy.model_management.interrupt_current_processing(value == 12)

    with monkeypatch.context() as patched, pytest.raises(Cancelled):
        patched.setattr(comfy.utils.ProgressBar, "update_absolute", cancel)
        video(moving_shapes, 2, **job)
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
    assert records[-1].headline().endswith("nothing sampled")
    assert changed.equal(video(ours, 3, positive=later("green", 3), resume=False))


def test_a_longer_inverted_video_starts_afresh(ours, records):
    video(ours, 1, mode=INVERTED)
    video(ours, 2, mode=INVERTED)
    assert not records[-1].restored


def test_no_change_of_input_reuses_a_section(ours, records):
    same, other = video_kit.scene(0, 2), video_kit.scene(1, 2)
    negative = {"cfg": 2.0, "negative": words.conditioning("")}
    changes = [
        {}, {"seed": 1}, {"steps": 3}, {"guidance": 9.0}, {"shift": 3.0}, {"mode": INVERTED}, {"delta": 0.2},
        {"method": "paper"}, {"cache_order": 2}, {"alpha": 0.4}, {"first_section": "computed"},
        {"watched_tokens": "all"}, {"max_consecutive_skips": 1}, {"cache_storage": "cpu"},
        *({name: value} for name, value in other.items()),
        negative, negative | {"cfg": 3.0}, negative | {"cfg_rescale": 0.5}, negative | {"negative": other["positive"]},
        {"previous_video": other["start_latent"]}, {"mode": INVERTED, "end_latent": other["start_latent"]},
    ]  # fmt: skip
    for change in changes:
        video(ours, **same | change)
        assert not records[-1].restored, change
    assert len(stored()) == len(changes)


def test_no_change_of_model_or_code_reuses_a_section(checkpoint_file, tmp_path, records, monkeypatch):
    path = shutil.copy(checkpoint_file, tmp_path / "model.safetensors")
    plain, before = video_kit.load(path), path.stat()
    weights = load_file(checkpoint_file)
    weights["transformer_blocks.1.attn.to_v.weight"][5, 7] += 1e-3
    save_file(weights, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def variants():
        halved = plain.clone()
        halved.set_model_compute_dtype(torch.bfloat16)
        yield from (plain, video_kit.load(path), video_kit.checkpoint.load(checkpoint_file, "fp8_e4m3fn"), halved)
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


@pytest.mark.parametrize(("mode", "kept"), [(F1, slice(19)), (INVERTED, slice(-18, None))])
def test_stop_and_keep_passes_on_what_exists(ours, records, monkeypatch, mode, kept):
    def press(self, *_):
        self.status = "stopping" if len(stored()) == 2 else self.status

    with monkeypatch.context() as patched:
        patched.setattr(live.Live, "show", press)
        short = video(ours, 4, mode=mode)
    assert short.equal(video(ours, 4, mode=mode, resume=False)[:, :, kept])
    assert "after 2 of 4 sections" in records[0].summary()
    assert [index for index, _ in records[0].playback] == ([0, 1] if mode == F1 else [1, 0])


def test_comfyui_keeps_track_of_the_loaded_model(ours):
    video(with_lora(ours))
    video(ours)
    gc.collect()
    assert ours in comfy.model_management.loaded_models()


def test_continuing_at_the_same_seed_equals_one_long_run(ours):
    job = {"delta": 0, "resume": False}
    first = {"samples": video(ours, 2, **job)}
    assert video(ours, 1, previous_video=first, **job).equal(video(ours, 3, **job))
