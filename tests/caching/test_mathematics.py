"""Hand-worked cases and seeded properties of the scores, schedules and forecasts."""

import math
import random

import numpy as np
import pytest
import torch
from oricache.nodes.caching import tensors
from oricache.nodes.caching.engine import Evaluation
from oricache.nodes.caching.paper.arcache import MAX_LAMBDA, ARCache, FirstSection, relative_change
from oricache.nodes.caching.paper.history import History
from oricache.nodes.caching.paper.oricache import OriCache, change_products, score
from oricache.nodes.caching.settings import CacheSettings
from oricache.nodes.caching.tuned import numbers
from oricache.nodes.caching.tuned.prior import trend_model

SEEDS = range(20)
CPU = torch.device("cpu")


def score_of(z, previous, earlier, kind="combined"):
    return score(change_products(z, previous, earlier).tolist(), kind)


@pytest.mark.parametrize(("kind", "expected"), [("combined", 5), ("magnitude", 1), ("orientation", 2)])
def test_score_of_a_right_angle_at_double_speed(kind, expected):
    assert score_of(*torch.tensor([[1.0, 2], [1, 0], [0, 0]]), kind) == pytest.approx(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_score_is_the_relative_second_difference_at_any_scale(seed):
    z = torch.randn(3, 4, 33, generator=torch.Generator().manual_seed(seed))
    expected = float((z[0] - 2 * z[1] + z[2]).square().sum() / (z[1] - z[2]).square().sum())
    assert score_of(*z) == pytest.approx(expected, rel=1e-4)
    assert score_of(*(z * 10.0 ** (seed % 5) + 3)) == pytest.approx(expected, rel=1e-3)


def test_half_precision_does_not_overflow_the_scores(monkeypatch):
    monkeypatch.setattr(tensors, "_SLICE", 1000)
    z = (6e4 * (2 * torch.rand(3, 4096, generator=torch.Generator().manual_seed(0)) - 1)).half()
    exact = z.double()
    assert score_of(*z) == pytest.approx(float(exact.diff(2, 0).square().sum() / (exact[1] - exact[2]).square().sum()))
    assert float(relative_change(z[0], z[1])) == pytest.approx(float((exact[0] - exact[1]).norm(1) / exact[1].norm(1)))


@pytest.mark.parametrize(("method", "expected"), [(OriCache, [0, 1, 0, 0, 1]), (ARCache, [0, 0, 1, 0, 1])])
def test_oricache_computes_at_the_threshold_and_arcache_beyond_it(method, expected):
    running, decisions = method.__new__(method), []
    running.threshold, running.accumulated, running.step_score, running.histories = 1.0, 0.0, sum, {}
    for change in (0.5, 0.5, 0.25, 0.5, 0.75):
        decisions.append(bool(running.accumulate([change])))
        running.commit(Evaluation(None, None), None, learn=decisions[-1])
    assert decisions == expected


def corrected(order, residuals, reference, step):
    """ARCache's forecast from residuals by step, with the first section's `reference` by step."""
    first, past = FirstSection(), History(CacheSettings(cache_order=order, alpha=0.5))
    for at, value in reference.items():
        first.add(at, torch.tensor([value]))
    first.finish()
    for at, value in residuals.items():
        past.add(at, torch.tensor([value]))
    return float(past.combine(past.weights(step, MAX_LAMBDA, first.distance), CPU))


# The reference doubles at each step, so d(r¹₀, r¹ᵢ) = 2ⁱ − 1 and d(r¹, r¹₀) = 1. r₀ − rᵢ = 4, 7, 9, 10.
@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (0, 11),
        (1, 11 + 4 / 1),
        (2, 11 + (4 + 7 / 2) / (1 + 3 / 2)),
        (4, 11 + (4 + 7 / 2 + 9 / 4 + 10 / 8) / (1 + 3 / 2 + 7 / 4 + 15 / 8)),
    ],
)
def test_residual_correction_by_hand(order, expected):
    residuals, reference = dict(enumerate([1.0, 2.0, 4.0, 7.0, 11.0])), {step: 2.0**step for step in range(6)}
    assert corrected(order, residuals, reference, 5) == pytest.approx(expected)


def test_the_first_sections_skipped_steps_are_interpolated():
    # r¹ is 2, 4, (6), 8, so λ = d(6, 4) / d(4, 2) = 0.5.
    assert corrected(1, {0: 10.0, 1: 14.0}, {0: 2.0, 1: 4.0, 3: 8.0}, 2) == pytest.approx(16)


@pytest.mark.parametrize(("gap", "expected"), [(1e-6, 2 + MAX_LAMBDA), (0.0, 2)])
def test_a_denominator_near_zero_cannot_blow_up(gap, expected):
    assert corrected(1, {0: 1.0, 1: 2.0}, {0: 1.0, 1: 1 + gap, 2: 50.0}, 2) == pytest.approx(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_forecast_of_any_order_continues_a_straight_line(seed):
    chance = random.Random(seed)
    past = History(CacheSettings(cache_order=chance.randint(1, 4), alpha=chance.random()))
    *known, wanted = np.cumsum([-chance.uniform(0.02, 0.1) for _ in range(chance.randint(3, 8))]) + 1
    for sigma in [*known, known[-1]]:  # a repeated sigma, as Heun makes
        past.add(sigma, torch.tensor([3 * sigma - 1, 5]))
    assert past.combine(past.weights(wanted, 100), CPU).tolist() == pytest.approx([3 * wanted - 1, 5], abs=1e-4)


def test_a_forecast_that_would_overflow_is_foreseen():
    past = History(CacheSettings())
    for sigma, value in ((0.9, -4e4), (0.8, 4e4)):
        past.add(sigma, torch.tensor([value]).half())
    assert not past.stays_finite(past.weights(0.7, 4), 4e4)


@pytest.mark.parametrize(("order", "alpha"), [(0, 0.5), (1, 0.5), (1, 1.0), (1, 0.05), (2, 0.5), (4, 0.8)])
def test_the_trend_model_is_that_of_simulated_paths(order, alpha):
    """Each derivative fades, is pushed by the next, and wanders."""
    chance, tick = np.random.default_rng(order), 0.005
    paths = np.ones((order + 1, 20_000))
    strengths = np.array([numbers.ROUGHNESS, *[1] * order])[:, None]
    for _ in range(200):
        paths[:-1] += tick * paths[1:]
        paths[1:] *= alpha ** (tick / math.log(4))
        paths += np.sqrt(strengths * tick) * chance.standard_normal(paths.shape)
    (move,), (noise,) = trend_model(np.ones(1), order, alpha)
    assert move.sum(1) == pytest.approx(paths.mean(1), abs=0.03)
    assert noise.ravel() == pytest.approx(np.cov(paths).ravel(), rel=0.05, abs=0.015)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 1.0])
def test_alpha_is_the_share_of_the_slope_left_when_the_noise_is_a_quarter(alpha):
    assert trend_model(np.log([4.0]), 1, alpha)[0][0, 1, 1] == pytest.approx(alpha)


@pytest.mark.parametrize("shape", [(4096, 3072), (2, 64, 128), (5,), (6, 35, 128)])
def test_a_subsample_meets_every_channel(shape):
    channels = torch.arange(shape[-1], dtype=torch.int16).expand(shape)
    sample = tensors.subsample(channels, 4096)
    assert len(sample) <= 4096 and len(sample.unique()) == shape[-1]
