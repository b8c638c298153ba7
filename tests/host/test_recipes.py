"""The recipes of ComfyUI's templates: split schedules, short runs, and video with audio."""

import itertools

import comfy.nested_tensor
import pytest
import torch
from bench import metrics, recipes
from miniatures import kit, untrained
from oricache.nodes.caching.reasons import Reason


def pattern(record):
    return "".join("#" if step.computed else "." for step in record.steps)


@pytest.mark.parametrize("scheduler", ["simple", "beta", "karras", "normal"])
@pytest.mark.parametrize(("steps", "cut", "tau"), [(20, 10, 1.5), (20, 6, 6), (30, 22, 1.5), (40, 9, 3)])
def test_two_samplers_share_one_budget(trained, records, scheduler, steps, cut, tau):
    first, second = (kit.cached(kit.with_shift(trained(family), 5), tau=tau) for family in ("sd35", "sd35"))
    shared = {"scheduler": scheduler, "batch": 1, "cfg": 1.0}
    kit.sample(first, steps, **shared)
    halfway = kit.sample(first, steps, last_step=cut, **shared)
    kit.sample(second, steps, start_step=cut, latent=halfway, disable_noise=True, **shared)
    whole, *parts = (record.computed for record in records)
    assert whole <= sum(parts) <= whole + 1


def test_a_split_schedule_stays_as_close_as_one_sampler_nearly(trained):
    def split(model):
        return kit.sample(
            model, 20, start_step=10, latent=kit.sample(model, 20, batch=4, last_step=10), disable_noise=True
        )

    model = kit.with_shift(trained("sd35"), 5)
    assert kit.psnr(model, split(kit.cached(model)), split(model)) > 45


@pytest.mark.parametrize("sampler", ["euler", "res_multistep"])
@pytest.mark.parametrize("shift", [0.4, 1, 3, 12])
def test_short_runs(trained, records, sampler, shift):
    for steps, tau in ((8, 0.75), (8, 1.5), (8, 3), (8, 6), (4, 20)):
        model = kit.cached(kit.with_shift(trained("sd35"), shift), tau=tau)
        kit.sample(model, steps, batch=1, cfg=1.0, sampler=sampler)
    *others, draft, four = (record.computed for record in records)
    assert four == 4
    if sampler == "res_multistep" and shift >= 3:  # so small a latent could fall behind just fewer steps
        assert others == [7, 7, 6]
        assert Reason.UNSTABLE in {step.reason for step in records[2].steps}
    else:
        assert others == [7, 6, 5] and (draft == 4 or (draft == 5 and sampler != "euler"))


def test_nearly_equal_noise_levels_are_not_all_paid_for(trained, records):
    ltx = next(one.recipe for one in recipes.templates() if one.model == "LTX-2")
    model, sigmas = kit.with_shift(trained("sd35"), 1), torch.tensor(ltx.manual[0])
    cached, stock = (kit.sample(one, 8, batch=4, cfg=1.0, sigmas=sigmas) for one in (kit.cached(model), model))
    assert records[0].computed == 5 and pattern(records[0]).endswith("###")
    assert kit.psnr(model, cached, stock) > 45


@pytest.mark.parametrize("carried", [False, True], ids=["scaled velocity", "scaled latent"])
def test_minimax_h3s_audio_stays_as_close_as_its_video(trained, carried):
    """The trained FLUX denoises both streams, each at its own noise level, in both of ComfyUI's conventions."""
    if not untrained.is_available("MiniMax H3"):
        pytest.skip("this ComfyUI has no MiniMax H3")
    flux, model, (_, positive, negative) = (
        trained("flux"),
        untrained.build("MiniMax H3"),
        untrained.inputs("MiniMax H3"),
    )
    ((text, extras),) = kit.prompts(1)

    def denoise(x, sigma):
        return flux.model.apply_model(
            x.view(1, 16, 16, 16), sigma, c_crossattn=text, y=extras["pooled_output"]
        ).view_as(x)

    def both(_, call):
        (video, audio), sigma = call["input"].chunk(2, -1), call["timestep"]
        kappa = 1 / (1 - 0.75 * sigma)  # shift 3 against 12
        own = 0.25 * sigma * kappa
        sound = 4 * denoise(audio * own / sigma, own) if carried else audio - kappa * (audio - denoise(audio, own))
        return torch.cat([denoise(video, sigma), sound], -1)

    model.set_model_unet_function_wrapper(both)
    if carried:
        model.model.model_sampling.audio_scale = 4.0
    latent = comfy.nested_tensor.NestedTensor([torch.zeros(1, 16, 1, 16, 16), torch.zeros(1, 32, 2, 64)])
    inputs = {"cfg": 1.0, "sampler": "res_multistep", "latent": latent, "positive": positive, "negative": negative}
    ratios = torch.zeros(2)
    for seed in range(4):
        cached, stock = (kit.sample(one, 20, seed, **inputs).unbind() for one in (kit.cached(model), model))
        ratios += torch.tensor(list(itertools.starmap(metrics.snr, zip(cached, stock, strict=True)))) / 4
    assert ratios[1] > max(ratios[0] - 3, 35)
