"""The models that the benchmark measures on are what they claim to be."""

import comfy.sample
import pytest
import torch
from diffusers import DDIMScheduler
from miniatures import drawing, kit, rough, words

pytestmark = pytest.mark.newest_only


def test_both_forms_of_the_pretrained_model_agree_with_diffusers_ddim(pretrained):
    scheduler = DDIMScheduler.from_pretrained(pretrained.download(pretrained.NAME), clip_sample=False)
    scheduler.set_timesteps(10)
    x = noise = comfy.sample.prepare_noise(torch.zeros(1, *pretrained.SHAPE), 0)
    with torch.inference_mode():
        for timestep in scheduler.timesteps:
            x = scheduler.step(pretrained.unet()(x, timestep).sample, timestep, x).prev_sample
    kept = scheduler.alphas_cumprod[scheduler.timesteps]
    ratios = torch.cat([((1 - kept) / kept).sqrt(), torch.zeros(1)])
    start = noise / kept[0].sqrt()  # as x₀ + σ ε
    flow = pretrained.flow_model(), ratios / (1 + ratios), start / (1 + ratios[0]) / (1 - ratios[0] / (1 + ratios[0]))
    for model, sigmas, latent in ((pretrained.noise_model(), ratios, start), flow):
        result = kit.sample(model, sigmas=sigmas, disable_noise=True, **pretrained.inputs(1) | {"latent": latent})
        torch.testing.assert_close(result, x, atol=2e-3, rtol=0)
    assert 0.2 < x.std() < 0.8 and x.diff().std() < 0.5 * x.std()  # a photograph's range, and its smoothness


def test_the_rough_model_is_as_hard_to_forecast_as_real_flux():
    errors = rough.forecast_errors(rough.load(), seed=7)
    assert errors == pytest.approx(rough.REAL_FLUX, rel=0.3)


def test_the_disturbance_is_the_same_in_every_run_of_one_seed():
    first, again, other = (kit.sample(rough.load(seed), 4, batch=1) for seed in (0, 0, 1))
    assert first.equal(again) and not first.equal(other)


def test_the_demos_miniature_draws_the_shape_and_colour_that_it_is_asked_for():
    model, shapes = kit.with_shift(kit.load("demo"), 3), range(len(words.SHAPES))
    asked = torch.tensor([[colour, shape, 0, -1] for colour in (0, 3) for shape in shapes])
    text, pooled = words.embed(asked)
    drawn = kit.pixels(model, kit.sample(model, 12, batch=len(asked), positive=[[text, {"pooled_output": pooled}]]))
    torch.manual_seed(0)
    examples = drawing.posters(asked.repeat(200, 1))
    assert (torch.cdist(drawn.flatten(1), examples.flatten(1)).argmin(1) % len(asked)).tolist() == list(
        range(len(asked))
    )
