"""How many evaluations are computed, and which."""

import itertools
import random

import comfy.samplers
import numpy as np
import pytest
from bench import real_plans
from bench.real_plans import FlowSampling
from oricache.nodes.caching.reasons import Reason
from oricache.nodes.caching.settings import OriCacheSettings
from oricache.nodes.caching.trajectory import Trajectory
from oricache.nodes.caching.tuned import budget
from oricache.nodes.caching.tuned.filter import Filter
from oricache.nodes.caching.tuned.plan import Planner
from oricache.nodes.caching.tuned.prior import Prior
from oricache.nodes.caching.tuned.search import Search
from oricache.nodes.caching.tuned.solver import Solver
from oricache.nodes.caching.tuned.stream import Stream
from oricache.nodes.host.dry_run import solver_of
from oricache.nodes.host.schedule import trajectory_of

FLUX = 16 * 128 * 128


def shifted(steps, shift):
    even = np.linspace(1, 0, steps + 1)
    return shift * even / (1 + (shift - 1) * even)


def euler(levels, stream, cfg=1.0):
    guess = Solver.euler(levels, np.zeros(len(levels) - 1), stream, cfg)
    return Solver(guess.sigmas, guess.carry, guess.gains, guess.fresh, cfg)


def plan(levels, stream, switches=(), cfg=1.0, **settings):
    planner = Planner(OriCacheSettings(**settings), Trajectory(levels.tolist()), [stream], switches)
    return [k for k, reason in enumerate(planner.plan(euler(levels, stream, cfg)).reasons) if reason]


@pytest.mark.parametrize(
    ("tau", "counts"), [(0.75, [7, 14, 18, 25]), (1.5, [6, 11, 13, 17]), (3, [5, 9, 10, 12]), (6, [4, 7, 8, 9])]
)
def test_the_presets_counts(tau, counts):
    assert [len(plan(shifted(steps, 3.16), Stream(FLUX), tau=tau)) for steps in (8, 20, 28, 50)] == counts


@pytest.mark.parametrize(("shift", "size"), [(3, FLUX), (12, 1385280)], ids=["Z-Image Turbo", "distilled H3"])
def test_the_presets_counts_for_a_short_multistep_run_at_real_size(shift, size):
    sampling = FlowSampling(shift)
    plans = (real_plans.planned("res_multistep", sampling, sampling.simple(8), size, tau=tau) for tau in (0.75, 1.5, 3))
    assert [len(computed) for computed in plans] == [7, 6, 5]


@pytest.mark.parametrize("stochastic", [False, True])
def test_a_larger_tau_never_asks_for_more(stochastic):
    for steps in range(1, 120):
        counts = [budget.full_count(tau, steps, stochastic) for tau in np.linspace(0, 20, 81)]
        assert counts == sorted(counts, reverse=True) and counts[0] == steps and counts[-1] >= min(steps, 4)


def counts_by_tau(sampler, sampling, sigmas, elements, cfg, switches=(), **settings):
    solver = solver_of(comfy.samplers.sampler_object(sampler), sigmas, sampling, cfg)
    path = trajectory_of(sigmas.tolist(), sampling)
    taus = sorted([*np.geomspace(0.1, 20, 16), 2, 2.5, *budget.PRESETS.values()])
    planners = (Planner(OriCacheSettings(tau=tau, **settings), path, [Stream(elements)], switches) for tau in taus)
    return [sum(map(bool, planner.plan(solver).reasons)) for planner in planners]


@pytest.mark.newest_only
@pytest.mark.parametrize("seed", range(60))
def test_a_larger_tau_never_computes_more(seed):
    chance = random.Random(seed)
    sampler = chance.choice(["euler", "euler", "res_multistep", "heun", "euler_ancestral", "dpmpp_2m_sde", "er_sde"])
    sampling, steps = FlowSampling(chance.uniform(0.5, 12)), chance.choice([6, 8, 11, 20, 28, 40, 50, 75, 130])
    sigmas = comfy.samplers.calculate_sigmas(sampling, chance.choice(["simple", "beta", "karras"]), steps)
    cut = chance.randint(2, steps - 3)
    sigmas = chance.choice([sigmas, sigmas[cut:], sigmas[: cut + 2]])
    limits = chance.choice([{}, {}, {"start_percent": 0.3}, {"end_percent": 0.7}, {"max_consecutive_skips": 2}])
    switches = [chance.random() for _ in range(chance.choice([0, 0, 2]))]
    elements, cfg = chance.choice([4096, FLUX, 10 * FLUX]), chance.choice([1, 3.5, 7])
    counts = counts_by_tau(sampler, sampling, sigmas, elements, cfg, switches, **limits)
    assert counts == sorted(counts, reverse=True)


@pytest.mark.parametrize(("steps", "whole", "cfg"), [(50, 125, 3.5), (40, 40, 7), (50, 50, 7)])
def test_nor_in_img2img_or_under_strong_guidance(steps, whole, cfg):
    sampling = FlowSampling(3.16)
    counts = counts_by_tau("euler", sampling, sampling.simple(whole)[-steps - 1 :], FLUX, cfg)
    assert counts == sorted(counts, reverse=True) and counts[-1] < counts[0] / 3


@pytest.mark.parametrize("shift", [5, 8])
def test_wan_with_a_turbo_lora_saves_though_it_is_split(shift):
    sampling = FlowSampling(shift)
    halves = sampling.simple(8)[:5], sampling.simple(8)[4:]
    counts = [
        sum(len(real_plans.planned("euler", sampling, half, 2150400, tau=tau)) for half in halves) for tau in (1.5, 3)
    ]
    assert counts == [7, 6]


@pytest.mark.parametrize("seed", range(8))
def test_the_search_finds_nearly_the_cheapest_of_all_plans(seed):
    chance = random.Random(seed)
    stream, count = Stream(chance.randint(1000, 10**6)), chance.randint(4, 8)
    solver, ends = euler(shifted(10, chance.uniform(0.3, 12)), stream), np.isin(range(10), [0, 9])
    search = Search([Filter(Prior(stream, solver), solver)], ends, np.ones(10, bool), ())
    found, variance = search.cheapest(count)[0]
    every = [ends | np.isin(range(10), one) for one in itertools.combinations(range(1, 9), count - 2)]
    assert found.sum() == count and variance == pytest.approx(search.variances(found[None])[0])
    assert variance < 1.5 * search.variances(np.array(every)).min()


def test_a_noise_predictor_is_planned_as_the_flow_model_that_it_equals():
    levels = shifted(40, 2)[1:]
    assert plan(levels / (1 - levels), Stream(4096, flow=False)) == plan(levels, Stream(4096))


def test_a_higher_cfg_scale_never_computes_less_and_in_the_end_more():
    counts = [len(plan(shifted(20, 5), Stream(4096), cfg=cfg)) for cfg in (1, 2, 4, 8, 16)]
    assert counts == sorted(counts) and counts[0] == 11 < counts[-1]


@pytest.mark.parametrize("steps", [20, 50, 400])
@pytest.mark.parametrize("cap", [1, 2, 5])
def test_the_plan_obeys_the_cap(steps, cap):
    assert np.diff(plan(shifted(steps, 3.16), Stream(FLUX), tau=6, max_consecutive_skips=cap)).max() <= cap + 1


@pytest.mark.parametrize("seed", range(20))
def test_a_switch_is_computed_on_both_sides_for_two_more_steps_at_most(seed):
    chance = random.Random(seed)
    levels = shifted(chance.choice([12, 20, 28, 50, 96]), chance.uniform(1, 8))
    first_past = chance.sample(range(2, len(levels) - 2), 2)
    switches = [levels[k] + (levels[k - 1] - levels[k]) * chance.choice([0, 0.5]) for k in first_past]
    switched = plan(levels, Stream(FLUX), switches)
    assert {k - side for k in first_past for side in (0, 1)} <= set(switched)
    assert len(switched) <= len(plan(levels, Stream(FLUX))) + 4


@pytest.mark.parametrize("sampler", ["euler", "res_multistep", "dpmpp_2m_sde"])
def test_a_long_run_is_planned_to_its_count(sampler):
    sampling = FlowSampling(3)
    computed = real_plans.planned(sampler, sampling, sampling.simple(300), FLUX)
    assert len(computed) == pytest.approx(budget.full_count(1.5, 300, "sde" in sampler), abs=1)


@pytest.mark.parametrize("seed", range(40))
def test_planning_again_after_any_past_computes_the_jump_and_the_last(seed):
    chance = random.Random(seed)
    steps, stream = chance.choice([5, 6, 9, 20, 40, 110]), Stream(chance.choice([256, 4096, FLUX]))
    levels, now = shifted(steps, chance.uniform(0.5, 12)), chance.randrange(1, steps)
    solver = Solver.euler(levels, np.full(steps, chance.choice([0, 0.5])), stream, chance.choice([1, 6]))
    settings = OriCacheSettings(tau=chance.choice([1.5, 20]), max_consecutive_skips=chance.choice([0, 2]))
    past = [True, *(chance.random() < 0.5 for _ in range(now - 1))]
    planner = Planner(settings, Trajectory(levels.tolist()), [stream], [chance.random()])
    reasons = planner.plan(solver, past, {now: Reason.CHANGED}).reasons
    assert len(reasons) == steps and reasons[now] and reasons[-1]


def test_a_plans_variance_is_the_same_forward_as_in_the_search():
    stream = Stream(FLUX)
    solver, ends = euler(shifted(20, 3), stream, 4), np.isin(range(20), [0, 19])
    filters = [Filter(Prior(one, solver), solver) for one in (stream, Stream(FLUX // 20, shift=0.25))]
    search = Search(filters, ends | (np.arange(20) == 7), np.ones(20, bool), {7})
    plans, variances = zip(*search.cheapest(5), strict=True)
    assert len(plans) == 16 and search.variances(np.array(plans)) == pytest.approx(variances)
