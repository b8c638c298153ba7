"""Other packs' samplers, guiders and sampling classes, and awkward masks, with and without a dry run."""

import itertools
import math

import comfy.model_sampling
import comfy.samplers
import odd_samplers
import pytest
import torch
import torch.nn.functional as F
from artist_graphs import Graph, block_hooks, drawn_latent
from comfy.k_diffusion.sampling import sample_dpmpp_2m, sample_euler
from comfy.patcher_extension import WrappersMP
from comfy_extras.nodes_differential_diffusion import DifferentialDiffusion
from miniatures import kit, words
from oricache.nodes.caching.reasons import Reason
from oricache.nodes.host import setup

SHAPE = (4, 16, 16, 16)


@pytest.fixture(params=["dry run", "watched"])
def either_way(request, monkeypatch):
    if request.param == "watched":
        monkeypatch.setattr(setup, "solver_of", lambda *_: None)


def fidelity(model, sampler, steps=28, cfg=3.5, guider=comfy.samplers.CFGGuider, latent=None, mask=None, sigmas=None):
    if not isinstance(sampler, comfy.samplers.Sampler):
        sampler = comfy.samplers.KSAMPLER(sampler) if callable(sampler) else comfy.samplers.sampler_object(sampler)
    latent = torch.zeros(SHAPE) if latent is None else latent
    sigmas = kit.sigmas(model, "simple", steps) if sigmas is None else sigmas

    def sample(one):
        guide = guider(one)
        guide.set_conds(kit.prompts(len(latent)), words.conditioning(""))
        guide.set_cfg(cfg)
        noise = torch.randn(latent.shape, generator=torch.manual_seed(7))
        with torch.inference_mode():
            return guide.sample(noise, latent, sampler, sigmas.clone(), mask, disable_pbar=True, seed=7)

    return kit.psnr(model, sample(kit.cached(model)), sample(model))


def overstated_sigma(model, x, sigmas, **options):
    def told(x, sigma, **extra_args):
        return model(x, sigma * 1.04 if sigma[0] < sigmas[2] else sigma, **extra_args)

    return sample_euler(told, x, sigmas, **options)


def in_overlapping_thirds(model, x, sigmas, **options):
    def tiled(x, sigma, **extra_args):
        total, count = torch.zeros_like(x), torch.zeros_like(x)
        for rows in (slice(0, 8), slice(4, 14), slice(10, 16)):
            total[:, :, rows] += model(x[:, :, rows], sigma, **extra_args)
            count[:, :, rows] += 1
        return total / count

    return sample_euler(tiled, x, sigmas, **options)


@pytest.mark.parametrize(
    "sampler",
    [odd_samplers.extra_start_calls, odd_samplers.understated_sigma, odd_samplers.in_halves, in_overlapping_thirds],
    ids=lambda sampler: sampler.__name__,
)
def test_odd_samplers_get_the_usual_saving(trained, records, either_way, sampler):
    assert fidelity(trained("sd35"), sampler) > 40
    assert records[0].computed <= 0.5 * len(records[0].steps) == 0.5 * records[0].expected
    assert records[0].steps[-1].computed


def test_the_last_step_is_computed_when_its_sigma_is_overstated(trained, records, either_way):
    assert fidelity(trained("sd35"), overstated_sigma) > 40
    assert records[0].steps[-1].computed and records[0].computed <= 16


def test_a_guessed_solver_that_ends_by_extrapolating(trained):
    def two_step_to_the_end(model, x, sigmas, extra_args, **_):
        """As RES4LYF's res_2m: no step to zero, and one long second-order step to a tiny sigma."""
        assert model.latent_image is not None  # which also keeps a dry run out
        return sample_dpmpp_2m(model, x, sigmas.clamp(min=4e-4), extra_args, disable=True)

    assert fidelity(trained("sd35"), two_step_to_the_end, 20) > 40


def test_a_schedule_padded_with_zeros(trained, records, either_way):
    model = trained("sd35")
    latent = model.model.process_latent_out(torch.randn(SHAPE, generator=torch.manual_seed(1)))
    sigmas = torch.nn.functional.pad(kit.sigmas(model, "simple", 28), (1, 1))
    assert fidelity(model, odd_samplers.zero_padded, latent=latent, sigmas=sigmas) > 50
    assert records[0].computed == 13


@pytest.mark.newest_only
@pytest.mark.parametrize("regime", kit.REGIMES)
@pytest.mark.parametrize("sampler", [odd_samplers.inner_loop, "dpmpp_2s_ancestral", "heun", "euler_cfg_pp"])
def test_samplers_that_magnify_errors_stay_close_or_compute(trained, either_way, regime, sampler):
    assert fidelity(trained("sd35", regime), sampler, 20, kit.REGIMES[regime].cfg) > 35


def test_noise_that_a_dry_run_cannot_see_is_noticed(trained, records):
    def shaking(executor, guider, sigmas, extra_args, callback, *rest):
        def shake(step, denoised, x, total):
            x += 0.5 * sigmas[step] * torch.randn_like(x)

        return executor(guider, sigmas, extra_args, shake, *rest)

    model = trained("sd35").clone()
    model.add_wrapper_with_key(WrappersMP.SAMPLER_SAMPLE, "shaking", shaking)
    assert fidelity(model, "euler") > 35
    assert records[0].computed >= 19 and Reason.STOCHASTIC in {step.reason for step in records[0].steps}


def test_a_guider_that_goes_round_the_wrappers(trained, records):
    assert fidelity(trained("sd35"), "euler", guider=odd_samplers.DirectGuider) > 50
    assert (records[0].computed, len(records[0].steps)) == (13, 28)


def test_a_guider_that_returns_two_predictions_runs_unchanged(trained, records):
    class Twofold(comfy.samplers.CFGGuider):
        def predict_noise(self, *args, **kwargs):
            return (super().predict_noise(*args, **kwargs),) * 2

    def sampler(model, x, sigmas, **options):
        return sample_euler(lambda *args, **extra: model(*args, **extra)[0], x, sigmas, **options)

    assert fidelity(trained("sd35"), sampler, 10, guider=Twofold) > 100
    assert "several predictions" in records[0].headline()


@pytest.mark.parametrize("sampler", [odd_samplers.small_then_large, odd_samplers.growing], ids=["small", "growing"])
def test_a_change_of_size_costs_a_fresh_start(trained, records, either_way, sampler):
    assert fidelity(trained("sd35"), sampler) > 45
    later = records[0].steps[4:] if sampler is odd_samplers.small_then_large else records[0].steps[12:]
    assert sum(step.computed for step in later) <= len(later) / 2
    assert records[0].expected == len(records[0].steps) == 28


@pytest.mark.parametrize("scale", [0.5, 1.25])
def test_one_evaluation_at_another_size_after_a_skipped_step(trained, records, either_way, scale):
    def sampler(model, x, sigmas, extra_args, **_):
        for step, (sigma, after) in enumerate(itertools.pairwise(sigmas)):
            denoised = model(x, sigma.expand(len(x)), **extra_args)
            if step in (14, 15):
                other = model(F.interpolate(x, scale_factor=scale), sigma.expand(len(x)), **extra_args)
                denoised = denoised.lerp(F.interpolate(other, x.shape[2:]), 0.05)
            x = denoised.lerp(x, after / sigma)
        return x

    assert fidelity(trained("sd35"), sampler) > 45
    assert (records[0].computed, len(records[0].steps)) == (15, 30)


def test_a_sampler_that_cannot_be_tried_out_gets_a_note(trained, records):
    fidelity(
        trained("sd35"), lambda model, *args, **options: model.noise.ndim and sample_euler(model, *args, **options)
    )
    assert "could not be tried out" in records[0].notes[0]


def with_own_sampling(model, base, **methods):
    model, sampling = model.clone(), type("Own", (base,), methods)()
    sampling.__dict__.update(model.get_model_object("model_sampling").__dict__)
    model.add_object_patch("model_sampling", sampling)
    return model


def test_a_flow_model_is_known_by_what_its_sampling_does(trained, either_way):
    stock = trained("sd35")
    copied = {name: method for name, method in vars(comfy.model_sampling.CONST).items() if name[0] != "_"}
    unrelated = with_own_sampling(stock, comfy.model_sampling.ModelSamplingDiscreteFlow, **copied)
    assert kit.sample(kit.cached(unrelated)).equal(kit.sample(kit.cached(stock)))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sampler_that_is_handed_the_velocity(trained, records, either_way, sign):
    def euler(model, x, sigmas, extra_args, **_):
        for sigma, after in itertools.pairwise(sigmas):
            x = x + sign * (after - sigma) * model(x, sigma.expand(len(x)), **extra_args)
        return x

    stock = trained("sd35")
    kind = type(stock.get_model_object("model_sampling"))
    raw = with_own_sampling(stock, kind, calculate_denoised=lambda _, sigma, output, x: sign * output)
    assert fidelity(raw, euler) == pytest.approx(fidelity(stock, "euler"), abs=0.5)
    assert records[0].computed == 13 and records[0].notes == records[1].notes


@pytest.mark.parametrize("mask", ["uniform", "empty first row"])
def test_masks_do_not_pass_for_noise(trained, records, either_way, mask):
    model = trained("sd35")
    values = (
        torch.full((4, 16, 16), 0.95) if mask == "uniform" else torch.arange(4).bool().view(4, 1, 1).expand(4, 16, 16)
    )
    assert fidelity(model, "euler", latent=drawn_latent(model, 1).repeat(4, 1, 1, 1), mask=values.float()) > 50
    assert records[0].computed == 13 and not any("adds noise" in note for note in records[0].notes)


@pytest.mark.parametrize("sampler", ["euler", "dpmpp_2m_sde", "lcm"])
def test_differential_diffusion_from_a_single_peak(trained, records, either_way, sampler):
    model = DifferentialDiffusion.execute(trained("sd35"))[0]
    across = torch.arange(32) - 12.0
    peak = torch.exp(-(across[:, None] ** 2 + across**2) / 200)[None]
    latent = torch.nn.functional.interpolate(drawn_latent(model, 1), size=32)
    assert fidelity(model, sampler, 20, latent=latent, mask=peak) > 35
    assert (records[0].computed == 20) == (sampler == "lcm")


def test_a_hook_that_switches_part_way_shows_in_the_record_and_the_run_recovers(trained, records):
    levels = (0.5, 0.4, 0.28, 0.6, 0.45, 0.34, 0.2, 0.12)  # much depends on where in a gap the switch falls
    graphs = [Graph(trained("flux")) for _ in levels]
    for graph, lowest_sigma in zip(graphs, levels, strict=True):
        block_hooks(graph, lowest_sigma)
    references = [graph.run() for graph in graphs]
    recovered = sum(kit.psnr(g.model, g.run(kit.cached), one) for g, one in zip(graphs, references, strict=True)) / 8
    misses = [step.miss for step in records[1].steps if step.miss and step.sigma < 0.7]
    assert misses[0] < 0.7 < 0.9 < max(misses[1:])
    assert recovered > 43 and {record.computed for record in records} == {13}


class GivesNoise(comfy.model_sampling.ModelSamplingDiscreteFlow, comfy.model_sampling.CONST):
    def calculate_denoised(self, sigma, velocity, x):
        return x + (1 - sigma.view(-1, 1, 1, 1)) * velocity


def test_a_sampler_that_is_handed_the_noise_skips_nothing_and_says_why(trained, records, either_way):
    def euler(model, x, sigmas, extra_args, **_):
        for sigma, after in itertools.pairwise(sigmas):
            x = x + (after - sigma) * (model(x, sigma.expand(len(x)), **extra_args) - x) / (1 - sigma)
        return x

    model = with_own_sampling(trained("sd35"), GivesNoise)
    assert fidelity(model, euler, sigmas=0.99 * kit.sigmas(model, "simple", 20)) > 100
    assert "neither a picture nor a velocity" in records[0].headline()


def test_a_restart_sampler_computes_every_step(trained, records):
    def restarting(model, x, sigmas, **options):
        x = sample_euler(model, x, sigmas[:15], **options)
        return sample_euler(model, x + 0.3 * sigmas[9] * torch.randn_like(x), sigmas[9:], **options)

    assert fidelity(trained("sd35"), restarting, 20) > 100
    assert "steps back to higher noise" in records[0].headline()


def test_a_sampler_that_samples_twice_takes_no_correction_into_its_second_pass(trained, records, either_way):
    def twice(model, x, sigmas, **options):
        return sample_euler(model, 0.99 * x + 0.05 * sample_euler(model, x, sigmas, **options), sigmas, **options)

    assert fidelity(trained("sd35"), twice, 20) > 50
    assert len(records[0].steps) == 40


@pytest.mark.parametrize(
    "cfg",
    [[3.5, 3.0, 2.0], (3.5,), torch.tensor([2.0, 3.5]), {"video": 3.5}, None, "high", abs, [], [[1], [2, 3]], math.nan],
    ids=lambda cfg: type(cfg).__name__,
)
def test_a_guider_whose_cfg_is_not_a_number_gets_the_usual_saving(trained, records, cfg):
    class Scheduled(comfy.samplers.CFGGuider):
        def set_cfg(self, _):
            self.cfg = cfg

        def predict_noise(self, x, sigma, model_options, seed):
            conds, scale = (self.conds["negative"], self.conds["positive"]), 1.5 + 2 * float(sigma[0])
            return comfy.samplers.sampling_function(self.inner_model, x, sigma, *conds, scale, model_options, seed)

    assert fidelity(trained("sd35"), "euler", guider=Scheduled) > 50
    assert records[0].computed == 13 and not records[0].notes


def idle_guider(is_idle):
    """At some steps it calls no model, and gives zeros or its last answer."""

    class Idle(comfy.samplers.CFGGuider):
        step, answer = -1, None

        def predict_noise(self, x, *args, **kwargs):
            self.step += 1
            if not is_idle(self.step):
                self.answer = super().predict_noise(x, *args, **kwargs)
            return 0 * x if self.answer is None else self.answer

    return Idle


@pytest.mark.parametrize("sampler", ["euler", "dpmpp_2m"])
@pytest.mark.parametrize("idle", [1, 3])
def test_a_guider_that_is_idle_at_first_gets_the_usual_saving(trained, records, either_way, sampler, idle):
    model, calls = trained("sd35"), []
    with model.model.diffusion_model.register_forward_hook(lambda *_: calls.append(1)):
        assert fidelity(model, sampler, guider=idle_guider(lambda step: step < idle)) > 45
    assert len(records[0].steps) == 28 - idle
    assert len(calls) - (28 - idle) == records[0].computed <= 13


@pytest.mark.parametrize("phase", [0, 1])
def test_a_guider_that_skips_by_itself_acts_alone_and_is_named(trained, records, phase):
    assert fidelity(trained("sd35"), "euler", guider=idle_guider(lambda step: step % 2 == phase)) > 100
    assert "(Idle) skips steps by itself" in records[0].notes[0] and " of 2" not in records[0].headline()


def test_a_guider_that_never_calls_the_model_where_we_see_it_runs_unchanged(trained, records):
    class Direct(comfy.samplers.CFGGuider):
        def predict_noise(self, x, sigma, *_):
            return comfy.samplers.calc_cond_batch(self.inner_model, [self.conds["positive"]], x, sigma, {})[0]

    assert fidelity(trained("sd35"), "euler", 8, guider=Direct) > 100
    assert "no call that the cache could see" in records[0].headline()
