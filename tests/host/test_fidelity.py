"""How close `tuned` stays, on the trained miniatures and on seeds that nothing was tuned on."""

import functools
import itertools
from pathlib import Path

import comfy.model_base
import comfy.samplers
import pytest
import torch
from bench import baselines, forecasts, measuring, metrics, sweep
from bench.data import rows_of
from bench.recipes import Recipe
from miniatures import kit, rough

pytestmark = pytest.mark.newest_only

SEED, BATCH = 500, 6


@pytest.fixture(scope="session")
def fidelity(trained):
    """The PSNR of a changed model, or of fewer steps, against the uncached run."""

    def sample(model, regime, steps):
        return kit.sample(model, steps, SEED, BATCH, kit.REGIMES[regime].cfg)

    reference = functools.cache(lambda family, regime, steps: sample(trained(family, regime), regime, steps))

    def measure(family, regime, steps, change=lambda model: model, fewer=None):
        model = trained(family, regime)
        return kit.psnr(model, sample(change(model), regime, fewer or steps), reference(family, regime, steps))

    return measure


def test_the_flux_miniature_ranks_schedules_as_real_flux_does(trained):
    model, scores = trained("flux"), {"best": [], "random": []}
    reference = kit.sample(model, 50, SEED, 2)
    for row in rows_of("flux_schedules.tsv"):
        reusing = baselines.scheduled(model, 50, {int(step) for step in row["computed_steps_of_50"].split(",")})
        scores[row["group"]].append(kit.psnr(model, kit.sample(reusing, 50, SEED, 2), reference))
    wins = [best > other for best, other in itertools.product(*scores.values())]
    assert len(wins) == 16 * 32 and sum(wins) >= 0.95 * len(wins)


@pytest.mark.xdist_group("fidelity")
@pytest.mark.parametrize(("regime", "lead"), [("megapixel", 10), ("native", 2)])
@pytest.mark.parametrize(("steps", "least", "most"), [(20, 9, 12), (28, 11, 14), (50, 14, 18)])
def test_defaults_beat_a_plain_run_of_equal_work(fidelity, family, records, regime, lead, steps, least, most):
    cached = fidelity(family, regime, steps, kit.cached)
    assert least <= records[0].computed <= most
    assert cached >= fidelity(family, regime, steps, fewer=records[0].computed) + lead


@pytest.mark.xdist_group("fidelity")
@pytest.mark.parametrize(("regime", "lead"), [("megapixel", 3), ("native", 0)])
@pytest.mark.parametrize(("tau", "growth", "count"), [(2.12, 0.75, 14), (4, 3, 10)])
def test_tuned_beats_blended_spectrum(fidelity, family, records, regime, lead, tau, growth, count):
    tuned = fidelity(family, regime, 50, lambda model: kit.cached(model, tau=tau))
    computed = forecasts.growing_steps(50, growth)
    assert records[0].computed == count == len(computed)

    def spectrum(model):
        forecast = forecasts.spectrum(kit.sigmas(model, "simple", 50)[:-1].tolist(), 0.5)
        return baselines.scheduled(model, 50, computed, "features", forecast)

    assert tuned >= fidelity(family, regime, 50, spectrum) + lead


@pytest.mark.parametrize("sampler", ["euler", "res_multistep"])
@pytest.mark.parametrize(
    ("scheduler", "shift"), [("simple", 0.4), ("simple", 17), ("karras", 1), ("beta", 3), ("linear_quadratic", 1)]
)
def test_the_default_is_5_db_above_fewer_steps_under_any_scheduler(trained, sampler, scheduler, shift):
    model = kit.with_shift(trained("sd35"), shift)
    reference, cached, fewer = (
        kit.sample(one, steps, SEED, BATCH, sampler=sampler, scheduler=scheduler)
        for one, steps in ((model, 28), (kit.cached(model), 28), (model, 13))
    )
    assert kit.psnr(model, cached, reference) >= kit.psnr(model, fewer, reference) + 5


def test_the_pretrained_model_keeps_its_detail_under_dpmpp_2m_and_karras(pretrained):
    model = pretrained.noise_model(14.6)
    reference, cached, fewer = (
        kit.sample(one, steps, SEED, sampler="dpmpp_2m", scheduler="karras", **pretrained.inputs(2))
        for one, steps in ((model, 25), (kit.cached(model), 25), (model, 13))
    )
    assert kit.psnr(model, cached, reference) >= max(kit.psnr(model, fewer, reference) - 2, 40)
    kept = metrics.fine_detail(kit.pixels(model, cached)) / metrics.fine_detail(kit.pixels(model, reference))
    assert kept.mean() == pytest.approx(1, abs=0.05)


def test_fresh_noise_leaves_no_coloured_speckle_at_the_fast_preset(pretrained):
    model, options = pretrained.flow_model(), {"sampler": "euler_ancestral", **pretrained.inputs(2)}
    pictures = (kit.pixels(model, kit.sample(one, 20, SEED, **options)) for one in (kit.cached(model, tau=3), model))
    cached, reference = (metrics.fine_detail(one - one.mean(1, keepdim=True)) for one in pictures)
    assert (cached / reference).mean() < 1.5


@pytest.mark.parametrize(
    ("sampler", "scheduler", "steps", "tau", "lead"),
    [("res_multistep", "simple", 12, 1.5, 0), ("res_multistep", "simple", 8, 6, -0.5), ("lms", "normal", 20, 1.5, 2)],
)
def test_solvers_that_overshoot_keep_up_with_fewer_steps_if_rough(records, sampler, scheduler, steps, tau, lead):
    model = kit.with_shift(rough.load(), 3)
    sample = functools.partial(kit.sample, seed=SEED, batch=BATCH, cfg=1.0, sampler=sampler, scheduler=scheduler)
    reference, cached = sample(model, steps), sample(kit.cached(model, tau=tau), steps)
    assert kit.psnr(model, cached, reference) >= kit.psnr(model, sample(model, records[0].computed), reference) + lead


@pytest.mark.parametrize(("tau", "count"), [(5, 9), (2.5, 13)])
def test_half_the_work_falls_in_the_first_15_of_50_steps(trained, family, records, tau, count):
    kit.sample(kit.cached(trained(family), tau=tau), 50, SEED, 1)
    assert records[0].computed == count
    assert sum(step.computed for step in records[0].steps[:15]) >= count / 2


def test_img2img_is_weighted_by_its_place_in_the_whole_way(trained, records):
    model = trained("sd35")
    start = kit.sample(model, 10, SEED)
    for denoise in (1.0, 0.4):
        cached = kit.sample(kit.cached(model), 20, SEED, latent=start, denoise=denoise)
    assert records[1].computed < records[0].computed
    assert kit.psnr(model, cached, kit.sample(model, 20, SEED, latent=start, denoise=0.4)) > 40


MUST_SAVE = {
    "euler", "heun", "dpmpp_2m", "res_multistep", "uni_pc", "deis", "euler_ancestral", "dpmpp_2s_ancestral",
    "er_sde",
}  # fmt: skip


@pytest.mark.parametrize("sampler", comfy.samplers.SAMPLER_NAMES)
def test_every_sampler_saves_work_closely_or_says_why_not(trained, records, sampler):
    def sample(model):
        torch.manual_seed(SEED)
        return kit.sample(model, 28, SEED, 2, sampler=sampler)

    model = trained("sd35")
    cached, stock = sample(kit.cached(model)), sample(model)
    (record,) = records
    if record.computed == len(record.steps):
        assert sampler not in MUST_SAVE
        assert cached.equal(stock)
        assert "sampler" in record.headline().split("nothing skipped: ")[1]
    else:
        assert len(record.steps) / record.computed >= 1.45 or sampler not in MUST_SAVE
        assert kit.psnr(model, cached, stock) >= 35


def test_a_third_party_sampler_is_judged_by_what_it_does(trained, records):
    def euler_with_churn(model, x, sigmas, extra_args, churn, **_):
        generator = torch.Generator().manual_seed(0)
        for sigma, following in itertools.pairwise(sigmas):
            denoised = model(x, sigma.expand(len(x)), **extra_args)
            noise = (x - (1 - sigma) * denoised) / sigma * (1 - churn**2) ** 0.5
            x = (1 - following) * denoised + following * (noise + churn * torch.randn(x.shape, generator=generator))
        return x

    model, positive = trained("sd35"), kit.prompts(2)
    sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", 28)
    noise = torch.randn(2, 16, 16, 16, generator=torch.Generator().manual_seed(SEED))
    for churn in (0.0, 0.3, 1.0):
        sampler = comfy.samplers.KSAMPLER(euler_with_churn, {"churn": churn})
        with torch.inference_mode():
            cached, stock = (
                comfy.samplers.sample(one, noise, positive, positive, 1.0, None, sampler, sigmas, {}, 0 * noise)
                for one in (kit.cached(model), model)
            )
        assert kit.psnr(model, cached, stock) >= 30
    assert [record.computed for record in records] == [13, 19, 28]


@pytest.mark.parametrize("regime", kit.REGIMES)
@pytest.mark.parametrize("sampler", ["dpm_adaptive", "heunpp2"])
def test_samplers_that_pick_their_own_levels_or_go_back_run_unchanged(trained, regime, sampler):
    model, options = trained("sd35", regime), {"batch": 1, "size": (8, 8), "sampler": sampler}
    assert kit.sample(kit.cached(model), 20, **options).equal(kit.sample(model, 20, **options))


EASY_TO_LOSE = {
    "img2img": sweep.Trial(321, "sd35", Recipe("euler", "beta", 12, 12, 6, 0.5), 1.5),
    "multistep img2img": sweep.Trial(544, "rough", Recipe("res_multistep", "simple", 16, 12, 3.5, 0.75), 0.75),
    "rough img2img": sweep.Trial(662, "rough", Recipe("euler", "simple", 20, 8, 3.5, 0.75), 1.5),
    "strong guidance": sweep.Trial(746, "sd35", Recipe("euler", "sgm_uniform", 16, 5, 3.5), 3),
    "SDE img2img": sweep.Trial(156, "sd35", Recipe("dpmpp_2m_sde", "simple", 12, 1, 1, 0.5), 0.75),
    "SDE at draft": sweep.Trial(237, "rough", Recipe("dpmpp_2m_sde", "linear_quadratic", 24, 0.4), 6),
}


@pytest.mark.parametrize("name", EASY_TO_LOSE)
def test_recipes_that_are_easy_to_lose_keep_up_with_fewer_steps(name):
    assert sweep.measure(EASY_TO_LOSE[name], measuring.Store(Path(":memory:"))).lead > -sweep.MARGIN


@pytest.mark.parametrize("sampler", ["dpmpp_2m_sde", "dpmpp_3m_sde_gpu", "dpmpp_2m_sde_heun", "er_sde"])
def test_a_sampler_whose_noise_does_not_depend_on_the_steps_skips_few_and_says_so(trained, records, sampler):
    model = trained("sd35").clone()
    model.add_object_patch("model_sampling", comfy.model_base.model_sampling(None, comfy.model_base.ModelType.EPS))
    kit.sample(kit.cached(model), 20, batch=1, cfg=1.0, sampler=sampler, scheduler="karras")
    brownian = sampler != "er_sde"
    assert ("lowering the steps does as well" in str(records[0].notes)) == brownian == (records[0].computed >= 18)


@pytest.mark.parametrize(("tau", "count"), [(1.5, 7), (3, 6)])
def test_a_split_of_4_and_4_steps_beats_fewer_steps(tau, count):
    trial = sweep.Trial(0, "flux", Recipe(steps=8, shift=1, split=0.5), tau)
    outcome = sweep.measure(trial, measuring.Store(Path(":memory:")))
    assert outcome.computed == count and outcome.lead > 0
