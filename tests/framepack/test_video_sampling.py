from types import SimpleNamespace

import comfy.model_management
import comfy.utils
import framepack_oracle as oracle
import pytest
import torch
from comfy_execution.graph import DynamicPrompt
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import CurrentNodeContext
from comfy_extras.nodes_model_advanced import ModelSamplingSD3
from framepack_oracle import assert_same_video
from inprocess import run_node
from miniatures import kit, untrained, video_kit, words
from miniatures.video_kit import timed_prompt
from oricache.nodes.framepack.sections import section_count

F1, INVERTED = MODES = ("forward (F1)", "inverted")


@pytest.mark.parametrize(("sections", "steps"), [(1, 1), (1, 2), (1, 3), (1, 9), (2, 6), (6, 5)])
@pytest.mark.parametrize("mode", MODES)
def test_uncached_video_equals_the_independent_loop(ours, theirs, mode, sections, steps):
    video = video_kit.sample(ours, sections, seed=3, size=6, mode=mode, steps=steps, delta=0)
    assert video.shape == (1, 16, 9 * sections + 1, 6, 6)
    assert_same_video(video, oracle.video(theirs, video_kit.scene(3, 6), mode, sections, steps, 3))


@pytest.mark.parametrize("rescale", [0.0, 0.7])
def test_true_cfg(ours, theirs, rescale):
    inputs = video_kit.scene(0, 4) | {"negative": words.conditioning("fog"), "cfg": 2.5, "cfg_rescale": rescale}
    video = video_kit.sample(ours, 2, steps=4, delta=0, **inputs)
    assert_same_video(video, oracle.video(theirs, inputs, F1, 2, 4, 0))


@pytest.mark.parametrize("mode", MODES)
def test_section_prompts_count_in_playback_order(ours, theirs, mode):
    inputs = video_kit.scene(0, 4)
    played = [inputs["positive"], inputs["positive"], words.conditioning("blue ring")]
    timed = timed_prompt(inputs["positive"], "blue ring", 3)
    video = video_kit.sample(ours, 3, mode=mode, steps=3, delta=0, **inputs | {"positive": timed})
    prompts = played if mode == F1 else played[::-1]
    assert_same_video(video, oracle.video(theirs, inputs, mode, 3, 3, 0, prompts=prompts))


def test_a_prompt_change_reuses_nothing_of_the_old_prompt(moving_shapes, method, monkeypatch):
    """From the change on, the video is what a fresh run would continue it with, given the same noise."""
    inputs, settings = video_kit.scene(0), {"method": method, "delta": 0.6, "steps": 12}
    noise = torch.randn(1, 16, 9, 8, 8, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(torch, "randn", lambda *shape, generator=None: noise if generator else torch.zeros(*shape))
    timed = timed_prompt(inputs["positive"], "blue ring racing", 3)
    whole = video_kit.sample(moving_shapes, 4, **settings, **inputs | {"positive": timed})
    inputs |= {"positive": words.conditioning("blue ring racing"), "previous_video": {"samples": whole[:, :, :19]}}
    torch.testing.assert_close(video_kit.sample(moving_shapes, 2, **settings, **inputs), whole, atol=1e-4, rtol=0)


def test_padding_in_the_prompt_is_cropped(ours):
    ((text, extras),) = words.conditioning("red ring")
    mask = torch.tensor([[1, 1, 1, 1, 0, 0]])
    padded = [[torch.cat([text, torch.ones(1, 2, words.WIDTH)], 1), extras | {"attention_mask": mask}]]
    plain, cropped = (video_kit.sample(ours, 1, size=4, steps=2, positive=p) for p in ([[text, extras]], padded))
    assert plain.equal(cropped)


@pytest.mark.parametrize(
    ("seconds", "sections"), [(0.1, 1), (1.8, 2), (3.0, 3), (4.2, 4), (5.4, 5), (5, 4), (120, 100)]
)
def test_length_rounds_to_sections(seconds, sections):
    assert section_count(seconds) == sections


def test_one_progress_bar_and_a_prompt_cancel(ours, monkeypatch, method, records):
    fresh = video_kit.sample(ours, 3, size=4, steps=10, method=method)
    updates = []

    def progress(value, total, *_, **__):
        updates.append((value, total))
        comfy.model_management.interrupt_current_processing(value == 14)

    with monkeypatch.context() as patched, pytest.raises(comfy.model_management.InterruptProcessingException):
        patched.setattr(comfy.utils.ProgressBar, "update_absolute", lambda _, *args: progress(*args))
        video_kit.sample(ours, 3, size=4, steps=10, method=method)
    assert updates == [(step, 30) for step in range(1, 15)]
    assert records[-1].status == "stopped"
    assert video_kit.sample(ours, 3, size=4, steps=10, method=method).equal(fresh)


def latent(*shape):
    return {"samples": torch.zeros(shape)}


def embeds(count):
    return SimpleNamespace(last_hidden_state=torch.zeros(count, 4, 12))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"start_latent": latent(1, 4, 8, 8)}, "not HunyuanVideo's"),
        ({"start_latent": latent(1, 16, 8, 8)}, "not HunyuanVideo's"),
        ({"start_latent": latent(2, 16, 1, 8, 8)}, "hold 1 and 2. Give CLIP Vision Encode the same"),
        ({"image_embeds": embeds(2)}, "hold 2 and 1. VAE Encode reads several pictures.*Fit Image"),
        ({"start_latent": latent(1, 16, 3, 8, 8)}, "is a clip.*an animation.*Fit Image"),
        ({"start_latent": latent(1, 16, 1, 7, 8)}, "multiples of 16"),
        ({"start_latent": {"samples": torch.full((1, 16, 1, 8, 8), torch.nan)}}, "precision"),
        ({"positive": [[torch.zeros(1, 4, 8), {"pooled_output": torch.zeros(1, 32)}]]}, "wrong text encoder"),
        ({"positive": [[torch.zeros(1, 4, 32), {}]]}, "wrong text encoder"),
        ({"positive": words.conditioning("red") * 2}, "Section Prompt"),
        ({"end_latent": latent(1, 16, 1, 8, 8)}, "F1 cannot take an end frame"),
        ({"end_latent": latent(1, 16, 1, 8, 10), "mode": INVERTED}, "80×64 but start_latent is 64×64"),
        ({"end_image_embeds": embeds(1), "mode": INVERTED}, "needs its picture in end_latent"),
        ({"end_strength": 1.5}, "end_strength is 1.5"),
        ({"previous_video": latent(2, 16, 10, 8, 8)}, "batch of 2, but start_latent is one of 1"),
        ({"denoise": 0.5}, "Connect source_video"),
        ({"denoise": 0.0}, "denoise is 0"),
        ({"denoise": 0.5, "source_video": latent(1, 16, 19, 8, 10)}, "source_video is 80×64"),
        ({"denoise": 0.5, "source_video": latent(1, 16, 1, 8, 8)}, "Connect a longer clip"),
        ({"denoise": 0.5} | dict.fromkeys(("source_video", "previous_video"), latent(1, 16, 10, 8, 8)), "ends at 1.2"),
        ({"window": 0}, "window is 0"),
        ({"window": 34}, "from 1 to 33"),
        ({"text_to_video": "yes"}, "Choose one of"),
        ({"seconds": 120.1}, "at most 120"),
        ({"guidance": torch.nan}, "guidance is nan"),
        ({"cfg": torch.nan}, "cfg is nan"),
        ({"cfg_rescale": torch.inf}, "cfg_rescale is inf"),
        ({"positive": [[torch.full((1, 4, 32), torch.nan), {"pooled_output": torch.zeros(1, 32)}]]}, "positive holds"),
        ({"image_embeds": SimpleNamespace(last_hidden_state=torch.full((1, 4, 12), torch.nan))}, "image_embeds holds"),
        ({"positive": timed_prompt(words.conditioning("red"), "blue", 3)}, r"section 3 \(2.4 s\).*Raise seconds"),
        ({"cfg": 2.0}, "needs a negative"),
    ],
)
def test_bad_input_is_refused_before_any_work(ours, records, inputs, message):
    with pytest.raises(ValueError, match=message):
        video_kit.sample(ours, **inputs)
    assert not records


def test_models_and_samplers_that_do_not_belong_together(ours):
    with pytest.raises(ValueError, match="ARCache FramePack Loader"):
        video_kit.sample(untrained.build("HunyuanVideo"))
    with pytest.raises(ValueError, match="ARCache FramePack Sampler"):
        kit.sample(ours, latent=torch.zeros(1, 16, 9, 8, 8))


def test_non_finite_output_stops_and_names_its_likely_cause(checkpoint_file, method, records):
    dtype, cause = {"tuned": (torch.float32, "patches"), "paper": (torch.float16, "precision")}[method]
    broken = video_kit.load(checkpoint_file)
    broken.set_model_compute_dtype(dtype)
    broken.set_model_unet_function_wrapper(lambda _, call: call["input"] * torch.inf)
    with pytest.raises(FloatingPointError, match=cause):
        video_kit.sample(broken, 3, size=4, steps=8, method=method)
    assert len(records[0].steps) <= 8


@pytest.mark.parametrize("delta", [0, 0.3])
@pytest.mark.parametrize(
    ("name", "patch"),
    [
        ("EasyCache", lambda model: run_node("comfy_extras.nodes_easycache.EasyCacheNode", model, 3, 0, 1, False)),
        ("LazyCache", lambda model: run_node("comfy_extras.nodes_easycache.LazyCacheNode", model, 3, 0, 1, False)),
        ("ModelSampling", lambda model: ModelSamplingSD3().patch(model, 5.0, multiplier=1.0)[0]),
    ],
)
def test_a_stock_patch_that_the_sampler_replaces_is_off_and_named(ours, records, name, patch, delta):
    plain, patched = (video_kit.sample(model, 1, size=2, steps=6, delta=delta) for model in (ours, patch(ours)))
    assert patched.equal(plain)
    assert [name in note for note in records[1].notes] == [True]


def test_a_rounded_length_and_a_clip_of_unknown_origin_get_notes(ours, records):
    video_kit.sample(ours, size=2, steps=1, seconds=1.8, previous_video=latent(1, 16, 12, 2, 2))
    assert "1.8 seconds was rounded to 2.4" in records[0].summary() and "Encode Video" in records[0].summary()


@pytest.mark.parametrize("name", ["wan_2.1_vae", "qwen_image_vae", "hunyuan_video_vae_bf16"])
def test_a_start_picture_from_the_wan_vae_gets_a_note(ours, records, monkeypatch, name):
    graph = {
        "1": {"class_type": "VAELoader", "inputs": {"vae_name": f"{name}.safetensors"}},
        "2": {"class_type": "VAEEncode", "inputs": {"vae": ["1", 0]}},
        "3": {"class_type": "ARCacheFramePackSampler", "inputs": {"start_latent": ["2", 0]}},
    }
    monkeypatch.setattr(get_progress_state(), "dynprompt", DynamicPrompt(graph))
    with CurrentNodeContext("a prompt", "3"):
        video_kit.sample(ours, 1, size=2, steps=1)
    assert ("not the HunyuanVideo VAE" in records[0].summary()) == ("hunyuan" not in name)


def test_the_network_needs_no_avg_pool3d(ours, monkeypatch):
    monkeypatch.delattr(torch.nn.functional, "avg_pool3d")
    assert video_kit.sample(ours, 1, size=2, steps=1).isfinite().all()
