"""The dry run and the filter, against a dense Gaussian regression over ComfyUI's own samplers."""

import itertools
import random

import comfy.model_base
import comfy.samplers
import numpy as np
import pytest
import torch
from comfy.k_diffusion.sampling import sample_euler
from miniatures import kit
from oricache.nodes.caching.tuned import numbers
from oricache.nodes.caching.tuned.prior import Prior
from oricache.nodes.caching.tuned.stream import Stream
from oricache.nodes.framepack.sampling.solver import sample_unipc
from oricache.nodes.host.dry_run import solver_of

SHAPE, CFG = (1, 16, 4, 4), 2.0
UNCACHED = {"dpm_adaptive", "lcm", "heunpp2"}


@pytest.fixture(autouse=True)
def steady(monkeypatch):
    """The count is τ's alone, and the filter does not adapt to its misses."""
    for name, value in {"LIMIT": 1e9, "SMOOTH_MISS": 1e9}.items():
        monkeypatch.setattr(numbers, name, value)


def run(model, sampler, sigmas, predict, mask=None):
    """With `predict(x, sigma, index)` for the network, where index is 0 for the positive."""

    def wrapper(_, call):
        rows = zip(call["input"].chunk(2), call["cond_or_uncond"], strict=True)
        return torch.cat([predict(x, float(call["timestep"][0]), index) for x, index in rows])

    model = model.clone()
    model.set_model_unet_function_wrapper(wrapper)
    noise, prompt = torch.randn(SHAPE, generator=torch.manual_seed(0)), kit.prompts(1)
    with torch.inference_mode():
        arguments = (model, noise, prompt, prompt, CFG, None, sampler, sigmas.clone(), {}, torch.ones(SHAPE), mask)
        return model.model.process_latent_in(comfy.samplers.sample(*arguments, disable_pbar=True, seed=0))


def dense_covariance(prior):
    """Of y at all evaluations, by summing the response to each step's noise."""
    count, size = prior.moves.shape[:2]
    entering = [prior.variance[0] * np.diag([1e4, *[1] * (size - 1)]), *prior.noise[:-1]]
    covariance = np.zeros((count, count))
    for first, noise in enumerate(entering):
        response, move = np.zeros((count, size)), np.eye(size)
        for k in range(first, count):
            response[k], move = move[0], prior.moves[k] @ move
        covariance += response @ noise @ response.T
    return covariance


def check_against_a_regression(model, records, sampler, sigmas, flow=True, mask=None, **settings):
    """The result must be the sampler's own, had it been given the posterior mean of y at every evaluation."""
    solver = solver_of(sampler, sigmas, model.get_model_object("model_sampling"), CFG)
    prior = Prior(Stream(256, flow), solver, settings.get("cache_order", 1), settings.get("alpha", 0.5))
    count, waves = len(solver.sigmas), torch.randn(3, *SHAPE, generator=torch.manual_seed(1))

    def replay(y, mask=None):
        """Each evaluation's latent and then the result, where the prediction is F x + h y."""
        latents, calls = [], itertools.count()

        def predict(x, *_):
            k = next(calls) // 2
            latents[k:] = [x]
            return prior.F[k] * x + prior.h[k] * torch.tensor(y[k]).float().view(SHAPE)

        result = run(model, sampler, sigmas, predict, mask)
        return torch.stack([*latents, result]).flatten(1).double().numpy()

    def toy(x, sigma, index):
        return 0.3 * (waves[index] * np.sin(4 * sigma / (1 + sigma)) + waves[2] * sigma / (1 + sigma)) + 0.5 * x.tanh()

    seen = []
    cached = kit.cached(model, tau=8, **settings)
    result = run(cached, sampler, sigmas, lambda *call: seen.append(call) or toy(*call), mask)
    computed = [k for k, step in enumerate(records[0].steps) if step.computed]
    assert len(computed) < count

    A = (replay(np.eye(count, 256)) - replay(np.zeros((count, 256))))[:, :count]  # x = known + A y
    known = replay(np.zeros((count, 256)), mask)
    y, P = np.zeros((count, 256)), dense_covariance(prior)
    for k, (x, sigma, _) in zip(computed, seen[::2], strict=True):
        guided = toy(x, sigma, 1).lerp(toy(x, sigma, 0), CFG)
        x, guided, coupling = x.flatten().numpy(), guided.flatten().numpy(), prior.coupling(k, 1)
        H = np.eye(count)[k] - coupling * A[k]
        observed = (guided - prior.F[k] * x) / prior.h[k] - coupling * (x - known[k])
        gain = P @ H / (H @ P @ H + prior.doubt[k] ** 2 * abs(A[k] @ P @ A[k]))
        y, P = y + np.outer(gain, observed - H @ y), P - np.outer(gain, H @ P)
    expected = replay(y, mask)[-1]
    assert abs(result.flatten().numpy() - expected).max() < 2e-3 * abs(expected).max()


@pytest.mark.parametrize("name", ["lms", "ipndm", "ipndm_v"])
def test_a_long_last_step_that_magnifies_old_echoes(trained, records, name):
    model = kit.with_shift(trained("sd35"), 3)
    check_against_a_regression(model, records, comfy.samplers.sampler_object(name), kit.sigmas(model, "normal", 16)[1:])


@pytest.mark.newest_only
@pytest.mark.parametrize(
    "name", [one for one in comfy.samplers.SAMPLER_NAMES if one not in UNCACHED and "cfg_pp" not in one]
)
def test_every_solver(trained, records, name):
    model = trained("sd35")
    check_against_a_regression(model, records, comfy.samplers.sampler_object(name), kit.sigmas(model, "simple", 14)[1:])


@pytest.mark.parametrize(("cache_order", "alpha"), [(0, 0.5), (1, 0.0), (1, 1.0), (2, 0.5), (4, 0.9)])
def test_every_order_and_alpha(trained, records, cache_order, alpha):
    model, sampler = trained("sd35"), comfy.samplers.sampler_object("dpmpp_2m")
    check_against_a_regression(
        model, records, sampler, kit.sigmas(model, "simple", 20), cache_order=cache_order, alpha=alpha
    )


@pytest.mark.parametrize("case", ["FramePack", "stopping early", "mask", "noise predictor"])
def test_other_runs(trained, records, case):
    model, sampler = trained("sd35"), comfy.samplers.sampler_object("dpmpp_2m")
    sigmas, mask = kit.sigmas(model, "simple", 20), None
    if case == "FramePack":
        sampler = comfy.samplers.KSAMPLER(sample_unipc)
    elif case == "stopping early":
        sigmas = sigmas[:15]
    elif case == "mask":
        mask = torch.rand(1, 4, 4, generator=torch.manual_seed(0)).round()
    else:
        model = model.clone()
        model.add_object_patch("model_sampling", comfy.model_base.model_sampling(None, comfy.model_base.ModelType.EPS))
        sigmas = kit.sigmas(model, "karras", 20)
    check_against_a_regression(model, records, sampler, sigmas, case != "noise predictor", mask)


def test_a_dry_run_spends_no_random_numbers_and_changes_no_sigmas(trained):
    def spendthrift(model, x, sigmas, **options):
        torch.rand(1), random.random(), np.random.rand()
        sigmas[-1] = 0.001
        return sample_euler(model, x, sigmas, **options)

    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3].__repr__()

    before, sigmas = states(), torch.linspace(1, 0, 5)
    solver = solver_of(comfy.samplers.KSAMPLER(spendthrift), sigmas, trained("sd35").get_model_object("model_sampling"))
    assert solver.gains[1:4, 0, 0] == pytest.approx([1 / 4, 1 / 3, 1 / 2])
    assert states() == before and sigmas[-1] == 0


def test_samplers_that_hold_state_or_are_not_linear_are_not_dry_run(trained):
    def clamping(model, x, sigmas, **options):
        return sample_euler(lambda *args, **extra: model(*args, **extra).clamp(-3, 3), x, sigmas, **options)

    generator = torch.Generator()
    state, sampling = generator.get_state(), trained("sd35").get_model_object("model_sampling")
    own_noise = {"noise_sampler": lambda *_: torch.randn(1, generator=generator)}
    for sampler in (
        comfy.samplers.KSAMPLER(clamping),
        comfy.samplers.ksampler("euler_ancestral", own_noise),
        comfy.samplers.sampler_object("dpm_adaptive"),
    ):
        assert solver_of(sampler, torch.linspace(1, 0, 9), sampling) is None
    assert generator.get_state().equal(state)
