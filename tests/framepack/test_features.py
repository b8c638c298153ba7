"""Video to video, section lengths, end frames, continuing, text to video, batches and one frame."""

import math
from functools import partial
from types import SimpleNamespace

import comfy.sd
import framepack_oracle as oracle
import pytest
import torch
from comfy_execution.graph import DynamicPrompt
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import CurrentNodeContext
from framepack_oracle import assert_same_video
from inprocess import run_node
from miniatures import encoders, video_kit, words
from miniatures.video_kit import clip, scene, timed_prompt
from oricache.nodes.framepack_fit_image import ARCacheFramePackFitImage

F1, INVERTED = MODES = ("forward (F1)", "inverted")


def features(size):
    """Each feature's inputs, for a video of two sections from `scene(0, size)`."""
    start, other = scene(0, size), scene(1, size)
    end = {"mode": INVERTED, "end_latent": other["start_latent"]}
    continued = {"previous_video": clip(0, 12, size)}
    return {
        "video to video": {"source_video": clip(0, 19, size), "denoise": 0.7},
        "video to video, inverted": {"source_video": clip(0, 25, size), "denoise": 0.4, "mode": INVERTED},
        "short sections": {"window": 4},
        "sections of one frame": {"window": 1, "mode": INVERTED},
        "long sections": {"window": 21, "mode": INVERTED},
        "end frame": end,
        "end embedding and strength": end | {"end_image_embeds": other["image_embeds"], "end_strength": 0.6},
        "continued": continued,
        "extended to an end frame": end | continued,
        "continued over a source": continued | {"source_video": clip(1, 30, size), "denoise": 0.5},
        "text from noise": {"text_to_video": "from noise"},
        "text from noise, inverted": {"text_to_video": "from noise", "mode": INVERTED},
        "text from a backdrop": {"text_to_video": "from start_latent"},
        "blended prompts": {"positive": timed_prompt(start["positive"], "blue ring racing", 2, blend_seconds=1.2)},
    }  # fmt: skip


def sampler_of(name, size):
    """A function of a model and more inputs."""
    if name == "one frame":
        return lambda model, **more: video_kit.one_frame(model, size=size, **more)
    return lambda model, **more: video_kit.sample(model, 2, size=size, **features(size)[name] | more)


@pytest.mark.parametrize("name", [name for name in features(4) if name != "blended prompts"])
def test_a_feature_equals_the_independent_loop(ours, theirs, name):
    inputs = {"mode": F1} | scene(0, 4) | features(4)[name]
    if "previous_video" in inputs:
        inputs["start_latent"] = {"samples": inputs["previous_video"]["samples"][:, :, :1]}
    video = video_kit.sample(ours, 2, steps=4, delta=0, **inputs)
    assert_same_video(video, oracle.video(theirs, inputs, inputs["mode"], 2, 4, 0))


@pytest.mark.parametrize(
    ("given", "shown", "indices", "target", "compressed"),
    [
        ({}, "start empty", [0, 10], 9, True),
        ({"empty_frames": "none", "target_index": 20}, "start", [0], 20, False),
        ({"reference_latent": ..., "target_index": 1, "reference_index": 13}, "start other", [0, 13], 1, False),
        ({"reference_latent": ..., "empty_frames": "next only"}, "start other empty", [0, 10, 10], 9, False),
        ({"reference_latent": ..., "start_mask": ..., "reference_mask": ...}, "top left", [0, 10], 9, False),
    ],
)  # fmt: skip
def test_one_frame_equals_the_independent_loop(ours, theirs, given, shown, indices, target, compressed):
    inputs, reference = scene(0, 4), scene(1, 4)["start_latent"]
    start, other = inputs["start_latent"]["samples"], reference["samples"]
    half, top = torch.tensor([1.0, 1, 0, 0]), torch.cat([torch.ones(1, 16, 32), torch.zeros(1, 16, 32)], 1)
    pictures = {"start": start, "other": other, "empty": 0 * start, "top": start * half[:, None], "left": other * half}
    wired = {"reference_latent": reference, "start_mask": top, "reference_mask": top.mT}
    frame = video_kit.one_frame(ours, size=4, steps=4, delta=0, **{k: wired.get(k, v) for k, v in given.items()})
    shown = [pictures[name] for name in shown.split()]
    assert_same_video(frame, oracle.one_frame(theirs, inputs, 4, 0, shown, indices, target, compressed))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"positive": timed_prompt(words.conditioning("red"), "blue", 2)}, "takes one prompt"),
        ({"reference_latent": scene(0, 4)["start_latent"]}, "reference_latent is 32×32"),
        ({"reference_latent": clip(0, 3)}, "must be a still picture"),
        ({"reference_mask": torch.ones(1, 8, 8)}, "needs a picture in reference_latent"),
        ({"start_mask": torch.zeros(1, 64, 64)}, "start_mask is empty"),
        ({"target_index": 0}, "target_index is 0"),
    ],
)
def test_one_frame_refuses_bad_input_before_any_work(ours, records, inputs, message):
    with pytest.raises(ValueError, match=message):
        video_kit.one_frame(ours, **inputs)
    assert not records


@pytest.mark.parametrize("mode", MODES)
def test_at_denoise_1_the_source_changes_nothing(ours, records, mode):
    plain, remade = (
        video_kit.sample(ours, 2, size=2, steps=6, mode=mode, **more) for more in ({}, {"source_video": clip(0, 5, 2)})
    )
    assert remade.equal(plain) and "Lower denoise" in records[1].notes[0]


@pytest.mark.parametrize("mode", MODES)
def test_a_remade_video_follows_its_source_and_ends_with_it(moving_shapes, records, mode):
    source = clip(0, 15)
    inputs = {"source_video": source, "start_latent": {"samples": source["samples"][:, :, :1]}, "mode": mode}
    weak, strong = (video_kit.sample(moving_shapes, 4, steps=4, denoise=level, **inputs) for level in (0.1, 0.99))
    assert weak.shape == source["samples"].shape and records[0].sections == 2
    assert records[0].notes == ["This makes 1.9 seconds, not 4.8, as source_video ends there."]
    assert video_kit.psnr(weak, source["samples"]) > max(30, video_kit.psnr(strong, source["samples"]) + 10)
    video_kit.sample(moving_shapes, 1, steps=1, denoise=0.5, **inputs)
    assert "Only the first 1.2 of source_video's 1.9 seconds" in records[-1].notes[0]


@pytest.mark.parametrize("name", [*features(2), "one frame"])
@pytest.mark.newest_only
def test_a_feature_skips_steps_takes_a_lora_and_resumes(ours, records, own_store, method, name):
    down = torch.randn(2, 64, generator=torch.Generator().manual_seed(0))
    layer = "transformer_blocks.0.attn.to_v"
    lora = {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": down.T}
    tuned = comfy.sd.load_lora_for_models(ours, None, lora, 1.0, 0)[0]
    settings = {"method": method, "delta": 1.0, "steps": 6, "resume": True}
    plain, made, restored = (sampler_of(name, 2)(model, **settings) for model in (ours, tuned, tuned))
    assert restored.equal(made) and not made.equal(plain)
    assert 0 < records[1].computed < len(records[1].steps) and not records[1].restored and not records[2].steps


@pytest.mark.newest_only
@pytest.mark.parametrize(
    "name",
    [
        "video to video", "short sections", "end embedding and strength", "extended to an end frame",
        "text from noise", "blended prompts", "one frame",
    ],
)  # fmt: skip
def test_tuned_stays_5_db_above_fewer_steps(moving_shapes, records, name):
    sample = partial(sampler_of(name, 8), moving_shapes, shift=7.0)
    reference, tuned = sample(delta=0, steps=20), sample(delta=0.2, steps=20)
    fewer = sample(delta=0, steps=math.ceil(records[1].computed / records[1].sections))
    assert records[1].computed < 0.6 * records[0].computed
    assert video_kit.psnr(tuned, reference) >= video_kit.psnr(fewer, reference) + 5


def test_no_new_input_reuses_a_section_made_without_it(ours, records, own_store):
    given, other = features(2), scene(1, 2)
    remake, end = given["video to video"], given["end frame"]
    videos = [
        {}, remake, remake | {"denoise": 0.6}, remake | {"source_video": clip(1, 19, 2)}, {"window": 4}, end,
        end | {"end_strength": 0.5}, end | {"end_image_embeds": other["image_embeds"]},
        given["extended to an end frame"], given["text from noise"], given["text from a backdrop"],
    ]  # fmt: skip
    reference, mask = {"reference_latent": other["start_latent"]}, torch.eye(2)[None]
    frames = [
        {}, {"target_index": 5}, {"empty_frames": "none"}, {"start_mask": mask}, reference,
        reference | {"reference_index": 13}, reference | {"reference_mask": mask},
    ]  # fmt: skip
    for change in videos:
        video_kit.sample(ours, 1, size=2, steps=1, resume=True, **change)
    for change in frames:
        video_kit.one_frame(ours, size=2, steps=1, resume=True, **change)
    for blend in (0, 1.2, 2.4):
        positive = timed_prompt(scene(0, 2)["positive"], "blue ring", 2, blend_seconds=blend)
        video_kit.sample(ours, 2, size=2, steps=1, resume=True, positive=positive)
    assert [record.restored for record in records] == [[]] * len(videos + frames) + [[0]] * 3


@pytest.mark.parametrize("sample", [video_kit.sample, video_kit.one_frame])
def test_a_batch_gives_what_each_picture_gives_alone(ours, sample):
    scenes = [scene(seed, 2) for seed in (1, 2)]
    shared = {"size": 2, "steps": 6, "delta": 0.5, "positive": scenes[0]["positive"]}
    starts = {"samples": torch.cat([one["start_latent"]["samples"] for one in scenes])}
    embeds = SimpleNamespace(last_hidden_state=torch.cat([one["image_embeds"].last_hidden_state for one in scenes]))
    both = sample(ours, start_latent=starts, image_embeds=embeds, **shared)
    assert both.equal(torch.cat([sample(ours, **one | shared) for one in scenes]))


@pytest.mark.parametrize(("loader", "count"), [("ImageBatch", 3), ("LoadImage", 1)])
def test_fit_image_encodes_each_picture_but_only_an_animations_first_frame(monkeypatch, loader, count):
    graph = {"1": {"class_type": loader, "inputs": {}}, "2": {"class_type": "Fit", "inputs": {"image": ["1", 0]}}}
    monkeypatch.setattr(get_progress_state(), "dynprompt", DynamicPrompt(graph))
    pictures, vae = torch.rand(3, 40, 40, 3), encoders.VAE("HunyuanVideo")
    with CurrentNodeContext("a prompt", "2"):
        fitted, latent = ARCacheFramePackFitImage.execute(pictures, 64, mask=torch.zeros(3, 40, 40), vae=vae).args
    assert len(fitted) == count and latent["samples"].shape[:3] == (count, 16, 1)
    assert latent["samples"][-1:].equal(vae.encode(fitted[-1:]))
    assert "Connect its vae" in ARCacheFramePackFitImage.execute(pictures, 64)[1].message


@pytest.fixture
def noises(ours):
    """A model, and the noise that each of its sections starts from when sampled in one step."""
    seen, model = [], ours.clone()
    model.set_model_unet_function_wrapper(lambda _, call: seen.append(call["input"]) or call["input"] / 2)
    return model, seen


@pytest.mark.parametrize("route", ["Encode Video", "VAE Encode", "a cut latent"])
def test_continuing_a_videos_last_second_never_replays_its_noise(noises, route):
    model, seen = noises
    video, vae = video_kit.sample_latent(model, 3, steps=1), encoders.VAE("HunyuanVideo")
    for _ in range(2):
        last, start = video["samples"][:, :, -10:], scene(0)["start_latent"]
        previous = video | {"samples": last} if route == "a cut latent" else {"samples": last}
        if route == "Encode Video":
            node = "oricache.nodes.framepack_encode_video.ARCacheFramePackEncodeVideo"
            previous = run_node(node, vae.decode(last)[0], vae, 30.0, 64)
        if route != "VAE Encode":
            start = {"samples": previous["samples"][:, :, :1]}
        video = video_kit.sample_latent(model, 1, steps=1, previous_video=previous, start_latent=start)
    likeness = torch.stack(seen).flatten(1).corrcoef() - torch.eye(5)
    assert likeness.abs().max() < 0.1


@pytest.mark.parametrize(
    "inputs", [{"window": 1, "text_to_video": "from noise"}, {"previous_video": clip(1, 6, 2)}, {"window": 4}]
)
def test_two_chained_samplers_equal_one_long_run(ours, inputs):
    job = {"size": 2, "steps": 2, "delta": 0} | inputs
    first = video_kit.sample_latent(ours, 2, **job)
    assert video_kit.sample(ours, 1, **job | {"previous_video": first}).equal(video_kit.sample(ours, 3, **job))
