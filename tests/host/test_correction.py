"""The dry run and the latent offset, against ComfyUI's own samplers run again from the start."""

import itertools
import random
from unittest import mock

import comfy.model_base
import comfy.samplers
import numpy as np
import pytest
import torch
from comfy.k_diffusion.sampling import sample_euler
from miniatures import kit
from oricache.nodes.caching.forecast import ROUGHNESS, kriging
from oricache.nodes.caching.stream import Stream
from oricache.nodes.framepack.sampling.solver import sample_unipc
from oricache.nodes.host.dry_run import solver_of

SHAPE = (1, 16, 4, 4)
MISS = 1.0  # the toy model's Jacobian is the one assumed at this miss
UNCACHED = {"dpm_adaptive", "lcm", "heunpp2"}


def run(model, sampler, sigmas, predict, mask=None):
    """With `predict(x, sigma, index)` for the network, where index is 0 for the positive."""

    def wrapper(_, call):
        rows = zip(call["input"].chunk(2), call["cond_or_uncond"], strict=True)
        return torch.cat([predict(x, float(call["timestep"][0]), index) for x, index in rows])

    model = model.clone()
    model.set_model_unet_function_wrapper(wrapper)
    noise, prompt = torch.randn(SHAPE, generator=torch.manual_seed(0)), kit.prompts(1)
    with torch.inference_mode():
        arguments = (model, noise, prompt, prompt, 2.0, None, sampler, sigmas.clone(), {}, torch.ones(SHAPE), mask)
        return comfy.samplers.sample(*arguments, disable_pbar=True, seed=0)


def check_against_a_replay(model, records, sampler, sigmas, flow=True, mask=None, relaxation=1.0):
    """A model with the assumed Jacobian: the result must be the sampler's own, had it been given hindsight's values."""
    stream, waves = Stream(256, flow), torch.randn(2, 2, *SHAPE, generator=torch.manual_seed(1))

    def toy(x, sigma, index):
        phase = float(stream.clock(sigma))
        return 0.3 * (waves[index, 0] * np.sin(phase) + waves[0, 1] * np.cos(phase)) + stream.jacobian(sigma, MISS) * x

    with mock.patch.object(Stream, "jacobian", lambda self, sigma, _, full=Stream.jacobian: full(self, sigma, MISS)):
        result = run(kit.cached(model, tau=8), sampler, sigmas, toy, mask)
    solver = solver_of(sampler, sigmas, model.get_model_object("model_sampling"))
    steps, stochastic = records[0].steps, solver.stochastic
    computed = [k for k, step in enumerate(steps) if step.computed]
    assert len(computed) < len(steps)
    clocks, known = solver.clock(stream), {}

    def replay(x, sigma, index):
        k = next(calls[index])
        follows, scale = stream.split(sigma, stochastic)
        if k in computed:
            y = (toy(x, sigma, index) - follows * x) / scale
            known[k, index] = known.get((k, index), y).lerp(y, relaxation)
            return toy(x, sigma, index)
        before = list({round(clocks[j], 4): j for j in computed if j < k}.values())[-2:]
        around = [*before, min(j for j in computed if j > k)]
        weights = kriging(clocks[around], [clocks[k]], ROUGHNESS[stochastic])[0]
        return follows * x + scale * sum(w * known.get((j, index), 0) for w, j in zip(weights, around, strict=True))

    expected = torch.zeros(SHAPE)
    for _ in range(200):
        calls, previous = [itertools.count(), itertools.count()], expected
        expected = run(model, sampler, sigmas, replay, mask)
        if (expected - previous).abs().max() < 1e-5 * expected.abs().max():
            break
    assert (result - expected).abs().max() < 1e-3 * expected.abs().max()


@pytest.mark.parametrize("name", ["lms", "ipndm", "ipndm_v"])
def test_the_offset_is_exact_when_a_long_last_step_magnifies_old_echoes(trained, records, name):
    model = kit.with_shift(trained("sd35"), 3)
    sampler, sigmas = comfy.samplers.sampler_object(name), kit.sigmas(model, "normal", 16)[1:]
    check_against_a_replay(model, records, sampler, sigmas, relaxation=0.4)  # or the replay itself diverges


@pytest.mark.newest_only
@pytest.mark.parametrize("name", [name for name in comfy.samplers.SAMPLER_NAMES if name not in UNCACHED])
def test_the_offset_is_exact_for_every_solver(trained, records, name):
    model = trained("sd35")
    check_against_a_replay(model, records, comfy.samplers.sampler_object(name), kit.sigmas(model, "simple", 14)[1:])


@pytest.mark.parametrize("case", ["FramePack", "stopping early", "mask", "noise predictor"])
def test_the_offset_is_exact_in_other_runs(trained, records, case):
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
    check_against_a_replay(model, records, sampler, sigmas, case != "noise predictor", mask)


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
