"""How many evaluations are computed, and which."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from oricache.nodes.caching import budget
from oricache.nodes.caching.profile import Stream
from oricache.nodes.caching.solver import Solver

FLUX = [Stream(16 * 128 * 128)]
# Of 50, by LPIPS and by PSNR: Wang et al., "The Golden Path Hypothesis".
SEARCHED = [
    [[0, 1, 2, 3, 4, 6, 8, 11, 17, 24, 33, 43, 49], [0, 1, 2, 3, 4, 5, 7, 8, 11, 15, 23, 39, 49]],
    [[0, 1, 2, 3, 6, 10, 22, 36, 49], [0, 1, 2, 4, 6, 11, 24, 41, 49]],
]


def place(sigmas, streams, count):
    return list(
        budget.place(replace(Solver.first_order(np.append(sigmas, 0), 0 * sigmas), guessed=False), streams, count)
    )


def shifted(steps, shift):
    even = 1 - np.arange(steps) / steps
    return shift * even / (1 + (shift - 1) * even)


@pytest.mark.parametrize(
    ("tau", "counts"), [(0.75, [14, 18, 25]), (1.5, [11, 13, 17]), (3, [9, 10, 12]), (6, [7, 8, 9])]
)
def test_the_presets_keep_their_released_counts(tau, counts):
    assert [budget.full_count(tau, steps) for steps in (20, 28, 50)] == counts


@pytest.mark.parametrize("stochastic", [False, True])
def test_a_larger_tau_never_computes_more(stochastic):
    for steps in range(1, 120):
        counts = [budget.full_count(tau, steps, stochastic) for tau in np.linspace(0, 20, 81)]
        assert counts == sorted(counts, reverse=True) and counts[0] == steps and counts[-1] >= min(steps, 4)


@pytest.mark.parametrize("best", SEARCHED)
def test_real_flux_gets_nearly_the_best_searched_schedule(best):
    plan = place(shifted(50, 3.16), FLUX, len(best[0]))
    assert np.abs(np.subtract(plan, best)).mean() <= 2


@pytest.mark.parametrize("seed", range(12))
def test_the_plan_is_the_cheapest_of_all(seed):
    chance = random.Random(seed)
    sigmas, stream = shifted(13, chance.uniform(0.3, 12)), Stream(chance.randint(1000, 10**6))
    count, progress = chance.randint(4, 9), stream.progress(sigmas)

    def cost(plan):
        errors = [
            sum(np.diff(progress)[j] * (progress[j] - progress[a]) * (progress[b] - progress[j]) for j in range(a, b))
            for a, b in itertools.pairwise(plan)
        ]
        return np.square(errors[:-1]).sum() + (budget.LAST_GAP * errors[-1]) ** 2

    cheapest = min(([0, 1, *middle, 12] for middle in itertools.combinations(range(2, 12), count - 3)), key=cost)
    assert place(sigmas, [stream], count) == cheapest


def test_a_larger_latent_at_the_matching_shift_gets_the_same_plan():
    small = place(shifted(28, 3.16 / 8), [Stream(16 * 16 * 16)], 11)
    assert small == place(shifted(28, 3.16), FLUX, 11) != place(shifted(28, 3.16), [Stream(4096)], 11)


def test_a_noise_predictor_is_planned_as_the_flow_model_that_it_equals():
    levels = shifted(30, 2)[1:]
    assert place(levels / (1 - levels), [Stream(4096, flow=False)], 12) == place(levels, [Stream(4096)], 12)
